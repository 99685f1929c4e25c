"""Pack: one task for each window of the final order."""

from collections.abc import Iterable, Iterator

from tokenmill.engine.output.assign_files import Packed, output_key, pack_window
from tokenmill.engine.packing import lead_in
from tokenmill.engine.packing.windows import Window, cut_windows
from tokenmill.engine.pipeline.context import Conductor
from tokenmill.engine.storage.slices import Run
from tokenmill.tasks.runner import Call, Step

PACK = Step("pack", pack_window, Packed)


def pack(conductor: Conductor, runs: Iterable[Run]) -> Iterator[tuple[Window, Packed]]:
    settings = output_key(conductor.job)
    windows = cut_windows(runs, lead_in(conductor.job))
    for window, packed in PACK.map(conductor, windows, lambda each: Call(each.label, (each,), (each, settings))):
        conductor.ledger.update(packed.dropped)
        yield window, packed
