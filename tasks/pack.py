"""Pack: one task for each window of the final order."""

from collections.abc import Iterable, Iterator

from tokenmill.engine.order.runs import Run
from tokenmill.engine.order.windows import Window, cut_windows
from tokenmill.engine.output.cuts import Packed, output_key, pack_window
from tokenmill.engine.packing import lead_in
from tokenmill.tasks.conductor import Conductor
from tokenmill.tasks.step import Call, Step

PACK = Step("pack", pack_window, Packed)


def pack(conductor: Conductor, runs: Iterable[Run]) -> Iterator[tuple[Window, Packed]]:
    settings = output_key(conductor.job)
    windows = cut_windows(runs, lead_in(conductor.job))
    for window, packed in PACK.map(conductor, windows, lambda each: Call(each.label, (each,), (each, settings))):
        conductor.ledger.update(packed.dropped)
        yield window, packed
