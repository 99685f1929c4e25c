"""Drop exact copies. Sorting by hash finds each text's first copy, and sorting by place takes that news home.

Every merge drops the copies that it sees, so a text that occurs a billion times overloads no task.
"""

import numpy as np

from tokenmill.engine.arrays import Array
from tokenmill.engine.job import Job
from tokenmill.engine.ledger import Ledger
from tokenmill.engine.order.piles import Batch, Piled, Stretch, read_records, scratch_key, write_records
from tokenmill.engine.order.runs import Chosen, OpenRun

CAPACITY = 1 << 20
"""Documents per task."""

# A copy's rank is its place in the corpus, under two bits that put a source's own held-out splits first.
# So it is the training copy that goes, and a published test set stays whole.
_PLACE_BITS = 62
_PRECEDENCE = {"test": 0, "validation": 1, "train": 2}


def pile_hashes(job: Job, batch: Batch) -> Piled:
    hashes, ranks = [], []
    place = batch.first
    for run in batch.runs:
        opened = OpenRun(job, run)
        hashes.append(opened.entry.documents.hashes[opened.picks])
        first = place + (_PRECEDENCE[run.stream.split] << _PLACE_BITS)
        ranks.append(np.arange(first, first + run.documents, dtype=np.uint64))
        place += run.documents
    joined = np.concatenate(hashes)
    return _write_firsts(job, scratch_key("hashes", batch), joined[:, 0], joined[:, 1], np.concatenate(ranks))


def merge_hashes(job: Job, stretch: Stretch) -> Piled:
    return _write_firsts(job, scratch_key("hashes", stretch), *read_records(job, stretch, "rests", "ranks"))


def pile_places(job: Job, stretch: Stretch) -> Piled:
    """The places of the copies that stay, given a stretch that has met all of the corpus."""
    keys, rests, ranks = read_records(job, stretch, "rests", "ranks")
    places = ranks[_firsts(keys, rests, ranks)] & np.uint64((1 << _PLACE_BITS) - 1)
    return write_records(job, scratch_key("places", stretch), np.sort(places))


def merge_places(job: Job, stretch: Stretch) -> Piled:
    return write_records(job, scratch_key("places", stretch), np.sort(read_records(job, stretch)[0]))


def drop_copies(job: Job, batch: Batch, places: Stretch) -> Chosen:
    stays = np.zeros(batch.documents, bool)
    stays[read_records(job, places)[0] - np.uint64(batch.first)] = True
    runs, ledger = [], Ledger()
    for run in batch.runs:
        kept, stays = stays[: run.documents], stays[run.documents :]
        left = run if kept.all() else OpenRun(job, run).narrowed(kept)
        ledger.add(
            run.base[0],
            {
                "documents.dropped.duplicate": run.documents - left.documents,
                "tokens.dropped.duplicate": run.tokens - left.tokens,
            },
        )
        runs.append(left)
    return Chosen.of(job, runs, ledger)


def _write_firsts(job: Job, key: str, keys: Array, rests: Array, ranks: Array) -> Piled:
    firsts = _firsts(keys, rests, ranks)
    return write_records(job, key, keys[firsts], rests=rests[firsts], ranks=ranks[firsts])


def _firsts(keys: Array, rests: Array, ranks: Array) -> Array:
    """The lowest-ranked record of each 128-bit hash, in key order."""
    order = np.argsort(keys)
    in_order = keys[order]
    follows = np.zeros(len(keys), bool)
    follows[1:] = in_order[1:] == in_order[:-1]
    # Sorting on all three columns is many times slower, so only records that share a key get it.
    tied = follows | np.roll(follows, -1)
    rivals = order[tied]
    order[tied] = rivals[np.lexsort((ranks[rivals], rests[rivals], keys[rivals]))]
    repeats = np.flatnonzero(follows)
    return np.delete(order, repeats[rests[order[repeats]] == rests[order[repeats - 1]]])
