"""Pack: one task for each window of the final order."""

from collections.abc import Iterable, Iterator

from tokenmill.engine.core.ledger import Ledger
from tokenmill.engine.core.runner import Runner
from tokenmill.engine.output.assign_files import Packed, pack_window
from tokenmill.engine.packing.windows import Window, cut_windows
from tokenmill.engine.recipe.job import Job
from tokenmill.engine.storage.slices import DocSlice


def pack(runner: Runner, job: Job, slices: Iterable[DocSlice], ledger: Ledger) -> Iterator[tuple[Window, Packed]]:
    # A row that crosses a border is made by the later window.
    windows = cut_windows(slices, lead_in=job.recipe.seq_len or 0 if job.recipe.packing_spec.continuous else 0)
    for window, packed in runner.map(windows, lambda window: pack_window.call(window.label, job, window)):
        ledger.update(packed.dropped)
        yield window, packed
