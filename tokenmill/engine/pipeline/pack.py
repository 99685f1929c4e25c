"""Pack: one task for each window of the final order."""

from collections.abc import Iterable, Iterator

from tokenmill.engine.core.ledger import Ledger
from tokenmill.engine.core.runner import Runner
from tokenmill.engine.core.step import Call
from tokenmill.engine.formats.base import Format, Packed
from tokenmill.engine.output.assign_files import pack_window
from tokenmill.engine.packing.windows import Window, cut_windows
from tokenmill.engine.recipe.job import Job
from tokenmill.engine.storage.slices import DocSlice


def pack(runner: Runner, job: Job, slices: Iterable[DocSlice], ledger: Ledger) -> Iterator[tuple[Window, Packed]]:
    format = Format.of(job)
    packing = format.writer.packing

    def describe(window: Window) -> Call[Packed]:
        files = job.recipe.files_in(window.stream.split) or 1
        return pack_window.call(window.label, format.writer, window, files - 1 if format.uneven_rows else 0)

    # A row that crosses a border is made by the later window.
    windows = cut_windows(slices, lead_in=packing.row_length if packing.continuous else 0)
    for window, packed in runner.map(windows, describe):
        ledger.update(packed.dropped)
        yield window, packed
