"""Sorting more than fits in memory, by uint64 keys that are spread evenly over a known range.

A pile is a scratch file in key order, small enough for one task. Because keys are spread evenly, the work of
merging many piles can be cut into stretches of the key range without looking at them. Each task reads one
contiguous slice of at most FAN_IN sequences, so a large sort takes several levels, and no read is tiny.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from msgspec import Struct

from tokenmill.engine.core.arrays import Array
from tokenmill.engine.core.documents import scramble
from tokenmill.engine.core.files import key_of
from tokenmill.engine.core.step import StepResult
from tokenmill.engine.recipe.job import Job
from tokenmill.engine.storage import store
from tokenmill.engine.storage.blockfile import BlockFile
from tokenmill.engine.storage.slices import DocSlice

FAN_IN = 128
ALL_KEYS = 1 << 64
_INDEX_STEP = 1024


class Batch(Struct):
    """One task's worth of consecutive runs."""

    runs: list[DocSlice]
    first: int
    """How many documents come before it."""
    documents: int = 0
    weight: int = 0


class SortedChunk(Struct, frozen=True):
    key: str
    low: int = 0
    """No key in it is lower, and no key in the piles before it is as high."""


class SortedRun(Struct):
    """Piles that continue one another."""

    piles: list[SortedChunk]
    weight: int


class KeyRange(Struct, frozen=True):
    """What some piles hold from key `low` up to and including `high`."""

    piles: tuple[str, ...]
    low: int
    high: int


class Piled(StepResult):
    key: str

    @classmethod
    def of(cls, job: Job, key: str) -> "Piled":
        return cls(key=key, signatures=job.folders.signatures(store.path_of(job, key)))


def scratch_key(*parts: Any) -> str:
    return store.SCRATCH + key_of(store.VERSION, *parts)


def position_draws(first: int, count: int, *seeds: int) -> Array:
    """A distinct random uint64 for each place in a sequence, however the sequence was sharded or stored."""
    salt = np.zeros(1, np.uint64)
    for seed in seeds:
        salt = scramble(salt + np.uint64(seed))
    return scramble(scramble(np.arange(first, first + count, dtype=np.uint64) ^ salt) + salt)


def batches(
    runs: Iterable[DocSlice],
    weigh: Callable[[DocSlice], int],
    capacity: int,
    by: Callable[[DocSlice], Hashable] = lambda run: None,
) -> Iterator[Batch]:
    """Group the runs of each sequence that `by` tells apart, and yield each batch as soon as it is full."""
    filling: dict[Hashable, Batch] = {}
    for run in runs:
        batch = filling.setdefault(by(run), Batch([], 0))
        if batch.runs and (batch.weight + weigh(run) > capacity or len(batch.runs) == FAN_IN):
            yield batch
            batch = filling[by(run)] = Batch([], batch.first + batch.documents)
        batch.runs.append(run)
        batch.documents += run.documents
        batch.weight += weigh(run)
    yield from filling.values()


def merge_groups(sequences: list[SortedRun]) -> list[list[SortedRun]]:
    """As few groups as can each be merged in one go, of nearly equal size."""
    count = -(-len(sequences) // FAN_IN)
    return [sequences[len(sequences) * at // count : len(sequences) * (at + 1) // count] for at in range(count)]


def stretch(sequences: Sequence[SortedRun], low: int, high: int) -> KeyRange:
    keys = []
    for sequence in sequences:
        first = bisect_right(sequence.piles, low, key=lambda pile: pile.low) - 1
        stop = bisect_left(sequence.piles, high + 1, key=lambda pile: pile.low)
        keys += [pile.key for pile in sequence.piles[first:stop]]
    return KeyRange(tuple(keys), low, high)


def stretches(sequences: Sequence[SortedRun], capacity: int, keys: int = ALL_KEYS) -> Iterator[KeyRange]:
    """Cut the range of `keys` so that each stretch is expected to weigh no more than `capacity`."""
    count = min(keys, -(-sum(sequence.weight for sequence in sequences) // capacity))
    for low, stop in pairwise(keys * at // count for at in range(count + 1)):
        yield stretch(sequences, low, stop - 1)


def key_arrays(keys: Array) -> dict[str, Array]:
    """The arrays by which `find` knows its way around a pile."""
    return {"keys": keys, "index": keys[::_INDEX_STEP], "count": np.array([len(keys)], "<i8")}


def find(pile: BlockFile, wanted: KeyRange) -> tuple[int, Array]:
    """Where a stretch starts in a pile, and its keys. Reads little more than those."""
    low, high = np.uint64(wanted.low), np.uint64(wanted.high)
    index = pile.array("index", "<u8")
    start = max(int(index.searchsorted(low)) - 1, 0) * _INDEX_STEP
    stop = min(int(index.searchsorted(high, "right")) * _INDEX_STEP, int(pile.array("count", "<i8")[0]))
    near = read_slice(pile, "keys", "<u8", start, stop)
    skipped = int(near.searchsorted(low))
    return start + skipped, near[skipped : near.searchsorted(high, "right")]


def read_slice(pile: BlockFile, name: str, dtype: Any, start: int, stop: int) -> Array:
    return pile.array(name, dtype, (np.array([start]), np.array([stop - start])))[start:stop].copy()


def write_records(job: Job, key: str, keys: Array, **columns: Array) -> Piled:
    """Write a pile of uint64 columns, given in key order."""
    with store.new_entry(job, key) as entry:
        entry.arrays.update(key_arrays(keys), **columns)
    return Piled.of(job, key)


def read_records(job: Job, wanted: KeyRange, *columns: str) -> list[Array]:
    """A stretch's keys and columns, pile after pile."""
    parts = []
    for key in wanted.piles:
        pile = BlockFile(store.path_of(job, key))
        start, keys = find(pile, wanted)
        parts.append([keys, *(read_slice(pile, name, "<u8", start, start + len(keys)) for name in columns)])
    return [np.concatenate(column) for column in zip(*parts, strict=True)]
