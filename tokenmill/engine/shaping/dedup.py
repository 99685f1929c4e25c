"""Drop exact copies. Sorting by hash finds each text's first copy, and sorting by place takes that news home.

Every merge drops the copies that it sees, so a text that occurs a billion times overloads no task.
"""

import numpy as np

from tokenmill.engine.core.arrays import Array
from tokenmill.engine.core.ledger import Ledger
from tokenmill.engine.recipe.job import Job
from tokenmill.engine.shaping.external_sort import Batch, KeyRange, Piled, read_records, scratch_key, write_records
from tokenmill.engine.storage.slices import OpenSlice, Selection

CAPACITY = 1 << 20
"""Documents per task."""

# A copy's rank is its place in the corpus, under two bits that put a source's own held-out splits first.
# So it is the training copy that goes, and a published test set stays whole.
_PLACE_BITS = 62
_PRECEDENCE = {"test": 0, "validation": 1, "train": 2}


def hashes_of(job: Job, batch: Batch) -> Array:
    opened = (OpenSlice(job, run) for run in batch.runs)
    return np.concatenate([run.stored.hashes.take(run.picks, axis=0) for run in opened])


def pile_hashes(job: Job, batch: Batch) -> Piled:
    ranks = []
    place = batch.first
    for run in batch.runs:
        first = place + (_PRECEDENCE[run.stream.split] << _PLACE_BITS)
        ranks.append(np.arange(first, first + run.documents, dtype=np.uint64))
        place += run.documents
    hashes = hashes_of(job, batch)
    return _write_firsts(job, scratch_key("hashes", batch), hashes[:, 0], hashes[:, 1], np.concatenate(ranks))


def merge_hashes(job: Job, stretch: KeyRange) -> Piled:
    return _write_firsts(job, scratch_key("hashes", stretch), *read_records(job, stretch, "rests", "ranks"))


def pile_places(job: Job, stretch: KeyRange) -> Piled:
    """The places of the copies that stay, given a stretch that has met all of the corpus."""
    ranks = _firsts(*read_records(job, stretch, "rests", "ranks"))[2]
    places = ranks & np.uint64((1 << _PLACE_BITS) - 1)
    return write_records(job, scratch_key("places", stretch), np.sort(places))


def merge_places(job: Job, stretch: KeyRange) -> Piled:
    return write_records(job, scratch_key("places", stretch), np.sort(read_records(job, stretch)[0]))


def drop_copies(job: Job, batch: Batch, places: KeyRange) -> Selection:
    stays = np.zeros(batch.documents, bool)
    stays[read_records(job, places)[0] - np.uint64(batch.first)] = True
    return keep_only(job, batch, stays, "duplicate")


def keep_only(job: Job, batch: Batch, stays: Array, reason: str) -> Selection:
    runs, ledger = [], Ledger()
    for run in batch.runs:
        kept, stays = stays[: run.documents], stays[run.documents :]
        left = run if kept.all() else OpenSlice(job, run).narrowed(kept)
        ledger.add(
            run.base[0],
            {
                f"documents.dropped.{reason}": run.documents - left.documents,
                f"tokens.dropped.{reason}": run.tokens - left.tokens,
            },
        )
        runs.append(left)
    return Selection.of(job, runs, ledger)


def _write_firsts(job: Job, key: str, *records: Array) -> Piled:
    keys, rests, ranks = _firsts(*records)
    return write_records(job, key, keys, rests=rests, ranks=ranks)


def _firsts(keys: Array, rests: Array, ranks: Array) -> tuple[Array, Array, Array]:
    """Each 128-bit hash once, in key order, with its lowest rank."""
    order = np.argsort(keys)
    keys, rests, ranks = keys[order], rests[order], ranks[order]
    same_key = keys[1:] == keys[:-1]
    if (same_key & (rests[1:] != rests[:-1])).any():
        # Different texts share half a hash. That is rare enough to leave the slower sort until now.
        order = np.lexsort((rests, keys))
        rests, ranks = rests[order], ranks[order]
    new = np.ones(len(keys), bool)
    new[1:] = ~same_key | (rests[1:] != rests[:-1])
    starts = np.flatnonzero(new)
    return keys[starts], rests[starts], np.minimum.reduceat(ranks, starts)
