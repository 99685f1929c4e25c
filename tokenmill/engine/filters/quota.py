"""--limit and --sample-size. Both count across shards, so the shard stage tells each shard its `Quota`."""

import numpy as np
from msgspec import structs

from tokenmill.engine.core.arrays import Array
from tokenmill.engine.core.documents import scramble
from tokenmill.engine.filters.base import RecordStep, Screening


class TakeQuota(RecordStep, frozen=True):
    """It has no settings, so a shard that lies wholly within a limit has the tokens of a build without one."""

    def apply(self, screening: Screening) -> None:
        if not (quota := screening.quota):
            return
        eligible = screening.eligible
        ranks = quota.before + np.cumsum(eligible) - eligible
        screening.quota = structs.replace(quota, before=quota.before + int(eligible.sum()))
        if quota.population is not None:
            undrawn = eligible.copy()
            undrawn[eligible] = permuted(ranks[eligible], quota.population, quota.seed) >= quota.take
            screening.drop("subsample", undrawn)
        elif screening.quota.is_spent:
            _drop_past_limit(screening, ranks < quota.take, counted=not quota.stops)


def _drop_past_limit(screening: Screening, within: Array, *, counted: bool) -> None:
    """All that follows the last document within the limit is past it: blank, bad and dropped records too."""
    records = screening.records
    last = (int(records.files[within][-1]), int(records.lines[within][-1])) if within.any() else (-1, -1)
    rejects = [reject for reject in records.rejects if (reject.file, reject.line) < last]
    if counted:  # Where the rest is not read, a count would depend on where the batch ends.
        records.dropped["limit"] += len(records.rejects) - len(rejects) + int((~within).sum())
    records.rejects = rejects
    screening.drops = {reason: marked & within for reason, marked in screening.drops.items()}
    screening.kept &= within


def permuted(ranks: Array, population: int, seed: int) -> Array:
    """Each rank's position in a seeded shuffle of range(population), without making the shuffle.

    A Feistel network permutes a power of four, and is applied again to whatever lands outside the range.
    """
    half = np.uint64(max(2, ((population - 1).bit_length() + 1) // 2))
    low = (np.uint64(1) << half) - np.uint64(1)
    keys = scramble(scramble(np.full(8, seed, np.uint64)) + np.arange(8, dtype=np.uint64))
    positions, outside = ranks.astype(np.uint64), np.ones(len(ranks), bool)
    while outside.any():
        left, right = positions[outside] >> half, positions[outside] & low
        for key in keys:
            left, right = right, left ^ (scramble(right ^ key) & low)
        positions[outside] = left << half | right
        outside &= (positions >= population) & (ranks < population)
    return positions
