"""Drop exact copies, in two sorts. One by hash finds each text's first copy. One by position tells each batch which
of its documents those are.

Every merge drops the copies that it sees, so a text that occurs a billion times overloads no task.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from tokenmill.engine.core.arrays import Array
from tokenmill.engine.core.ledger import Ledger
from tokenmill.engine.core.runner import Runner
from tokenmill.engine.core.step import Call, step
from tokenmill.engine.recipe import Recipe
from tokenmill.engine.shaping.base import Batch, CorpusStep, batches, drop_marked, selected
from tokenmill.engine.shaping.external_sort import KeyRange, SortedChunk, external_sort, read_records, write_records
from tokenmill.engine.storage.slices import DocSlice, OpenSlice, Selection
from tokenmill.engine.storage.store import StoreSettings

CAPACITY = 1 << 20
"""Documents per task."""

# A copy's rank is its position in the corpus, under two bits that put a source's own held-out splits first.
# So it is the training copy that goes, and a published test set stays whole.
_POSITION_BITS = 62
_PRECEDENCE = {"test": 0, "validation": 1, "train": 2}


class Dedup(CorpusStep, frozen=True):
    reasons = ("duplicate",)

    @staticmethod
    def applies(recipe: Recipe) -> bool:
        return recipe.dedup

    def run(self, runner: Runner, slices: Iterable[DocSlice], ledger: Ledger) -> Iterator[DocSlice]:
        hashed = list(
            runner.map(
                batches(slices, CAPACITY),
                lambda batch: sort_hashes.call(f"hash from document {batch.first}", self, batch),
            )
        )
        if not hashed:
            return
        hashes = external_sort(runner, "dedup", self, (chunk for _, chunk in hashed), CAPACITY, merge=merge_hashes)
        found = runner.map(hashes.ranges(), lambda keys: find_firsts.call(f"compare from {keys.low:x}", self, keys))
        total = sum(batch.documents for batch, _ in hashed)
        firsts = external_sort(runner, "dedup", self, (chunk for _, chunk in found), CAPACITY, keys=total)

        def describe(batch: Batch) -> Call[Selection]:
            positions = firsts.between(batch.first, batch.first + batch.documents - 1)
            return keep_positions.call(f"drop from document {batch.first}", self, batch, positions, *self.reasons)

        yield from selected(runner, (batch for batch, _ in hashed), describe, ledger)


def hashes_of(store: StoreSettings, batch: Batch) -> Array:
    opened = (OpenSlice(store, doc_slice) for doc_slice in batch.slices)
    return np.concatenate([doc_slice.stored.hashes.take(doc_slice.picks, axis=0) for doc_slice in opened])


@step("dedup", scope="build")
def sort_hashes(store: StoreSettings, batch: Batch) -> SortedChunk:
    precedence = np.array(
        [_PRECEDENCE[doc_slice.stream.split] << _POSITION_BITS for doc_slice in batch.slices], np.uint64
    )
    ranks = np.arange(batch.first, batch.first + batch.documents, dtype=np.uint64)
    ranks += np.repeat(precedence, [doc_slice.documents for doc_slice in batch.slices])
    hashes = hashes_of(store, batch)
    return write_records(store, ("hashes", batch), **_firsts(hashes[:, 0], hashes[:, 1], ranks))


@step("dedup", scope="build")
def merge_hashes(store: StoreSettings, wanted: KeyRange) -> SortedChunk:
    return write_records(store, ("hashes", wanted), **_firsts(**read_records(store, wanted)))


@step("dedup", scope="build")
def find_firsts(store: StoreSettings, wanted: KeyRange) -> SortedChunk:
    """The positions of the copies that stay, given a range of the whole corpus's hashes."""
    ranks = _firsts(**read_records(store, wanted))["ranks"]
    return write_records(store, ("positions", wanted), np.sort(ranks & np.uint64((1 << _POSITION_BITS) - 1)))


@step("dedup", scope="build")
def keep_positions(store: StoreSettings, batch: Batch, positions: KeyRange, reason: str) -> Selection:
    dropped = np.ones(batch.documents, bool)
    dropped[read_records(store, positions)["keys"] - np.uint64(batch.first)] = False
    return drop_marked(store, batch.slices, {reason: dropped})


def _firsts(keys: Array, hash_low: Array, ranks: Array) -> dict[str, Array]:
    """Each 128-bit hash once, in key order, with its lowest rank. The key is the hash's other half."""
    order = np.argsort(keys)
    keys, hash_low, ranks = keys[order], hash_low[order], ranks[order]
    same_key = keys[1:] == keys[:-1]
    if (same_key & (hash_low[1:] != hash_low[:-1])).any():
        # Different texts share half a hash. That is rare enough to leave the slower sort until now.
        order = np.lexsort((hash_low, keys))
        hash_low, ranks = hash_low[order], ranks[order]
    new = np.ones(len(keys), bool)
    new[1:] = ~same_key | (hash_low[1:] != hash_low[:-1])
    starts = np.flatnonzero(new)
    return {"keys": keys[starts], "hash_low": hash_low[starts], "ranks": np.minimum.reduceat(ranks, starts)}
