"""Pack: one task for each window of the final order."""

from collections.abc import Iterable, Iterator

from tokenmill.engine.output.assign_files import Packed, output_key, pack_window
from tokenmill.engine.packing import lead_in
from tokenmill.engine.packing.windows import Window, cut_windows
from tokenmill.engine.pipeline.context import Context
from tokenmill.engine.storage.slices import DocSlice
from tokenmill.tasks.runner import Call, Step

PACK = Step("pack", pack_window, Packed)


def pack(context: Context, runs: Iterable[DocSlice]) -> Iterator[tuple[Window, Packed]]:
    settings = output_key(context.job)
    windows = cut_windows(runs, lead_in(context.job))
    for window, packed in PACK.map(context, windows, lambda each: Call(each.label, (each,), (each, settings))):
        context.ledger.update(packed.dropped)
        yield window, packed
