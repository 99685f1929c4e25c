"""Record steps: what acts on a shard's records before they are tokenized.

Builds, plans, the counts behind a limit and `verify` all read through here, so they all know each step in `STEPS`.
"""

from collections.abc import Iterable, Iterator
from itertools import takewhile

from tokenmill.engine.filters.base import RecordStep, Screening
from tokenmill.engine.filters.blank import ClearBlanks, SpareBlanks
from tokenmill.engine.filters.length import LimitLength, Truncate
from tokenmill.engine.filters.quota import TakeQuota
from tokenmill.engine.filters.subsample import Subsample
from tokenmill.engine.recipe import Recipe, Source
from tokenmill.engine.sources.model import Quota, Records, Shard
from tokenmill.engine.sources.reading import all_records

STEPS: list[type[RecordStep]] = [
    SpareBlanks,
    LimitLength,
    Subsample,
    TakeQuota,  # A step that drops records goes before this one, so that a limit counts only those that stay.
    Truncate,
    ClearBlanks,
]
"""In the order in which they act. A record is counted under the first reason for which it is dropped."""


def steps_of(recipe: Recipe, source: Source) -> tuple[RecordStep, ...]:
    return tuple(step for kind in STEPS if (step := kind.of(recipe, source)) is not None)


def read(shard: Shard) -> Iterator[Records]:
    """The shard's records after its steps. Raises StaleStateError if its files changed since they were listed."""
    if count := shard.piece.past_limit:
        nothing = Records.empty(shard.settings.width)
        nothing.dropped["limit"] = count
        return iter([nothing])
    return apply_record_steps(shard.steps, all_records(shard), shard.piece.quota)


def apply_record_steps(
    steps: Iterable[RecordStep], batches: Iterable[Records], quota: Quota | None = None
) -> Iterator[Records]:
    for records in batches:
        screening = Screening(records, quota)
        for step in steps:
            step.apply(screening)
        quota = screening.quota
        yield screening.finish()
        if quota and quota.ends_reading:
            return


def count_eligible(steps: Iterable[RecordStep], records: Records) -> int:
    """How many of the records count towards --limit and --sample-size."""
    screening = Screening(records)
    for step in takewhile(lambda step: not isinstance(step, TakeQuota), steps):
        step.apply(screening)
    return int(screening.eligible.sum())
