"""Choose and order the stored documents. Counts as part of the pack stage."""

from collections.abc import Iterable, Iterator

from tokenmill.engine.order import select
from tokenmill.engine.order.runs import Chosen, Run
from tokenmill.tasks.conductor import Conductor
from tokenmill.tasks.step import Call, Step

SELECT = Step("pack", select.select, Chosen)


def arrange(conductor: Conductor, runs: Iterable[Run]) -> Iterable[Run]:
    """Each stream's runs in their final order."""
    if settings := select.settings(conductor.job.recipe):
        runs = _select(conductor, runs, settings)
    return runs


def _select(conductor: Conductor, runs: Iterable[Run], settings: object) -> Iterator[Run]:
    numbered = (each for each in enumerate(runs) if each[1].documents)
    for _, chosen in SELECT.map(
        conductor,
        numbered,
        lambda each: Call(f"select from shard {each[0]}", (each[1],), (each[1], settings)),
    ):
        conductor.ledger.update(chosen.ledger)
        yield from chosen.runs
