"""Sorting more than fits in memory, by uint64 keys that are spread evenly over a known range.

Tasks write sorted chunks, each small enough for one task. Because the keys are spread evenly, merging can be cut into
key ranges without looking at them. A task reads one contiguous part of at most FAN_IN runs, so a large sort takes
several levels, and no read is tiny.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from msgspec import Struct

from tokenmill.engine.core.arrays import Array
from tokenmill.engine.core.runner import Runner
from tokenmill.engine.core.step import Call, Step, StepResult, step
from tokenmill.engine.storage.blockfile import BlockFile
from tokenmill.engine.storage.store import StoreSettings, new_entry, path_of, scratch_key

FAN_IN = 128
ALL_KEYS = 1 << 64
_INDEX_STEP = 1024


class SortedChunk(StepResult):
    """A scratch file in key order."""

    key: str
    weight: int
    """What it counts against a task's capacity."""
    low: int = 0
    """No key in it is lower, and no key in its run's earlier chunks is as high."""

    @classmethod
    def of(cls, store: StoreSettings, key: str, weight: int) -> "SortedChunk":
        return cls(key, weight, signatures=store.folders.signatures(path_of(store, key)))


class KeyRange(Struct, frozen=True):
    """What some chunks hold from key `low` up to and including `high`."""

    chunks: tuple[str, ...]
    low: int = 0
    high: int = ALL_KEYS - 1


class SortedRuns(Struct):
    """Runs of chunks that continue one another. There are few enough for one task to read from all of them."""

    runs: list[list[SortedChunk]]
    capacity: int
    keys: int

    def between(self, low: int, high: int) -> KeyRange:
        names = []
        for run in self.runs:
            first = bisect_right(run, low, key=lambda chunk: chunk.low) - 1
            names += [chunk.key for chunk in run[first : bisect_left(run, high + 1, key=lambda chunk: chunk.low)]]
        return KeyRange(tuple(names), low, high)

    def ranges(self) -> Iterator[KeyRange]:
        """All keys, in order, in ranges that are each expected to fit a task."""
        weight = sum(chunk.weight for run in self.runs for chunk in run)
        count = min(self.keys, max(1, -(-weight // self.capacity)))
        for low, stop in pairwise(self.keys * at // count for at in range(count + 1)):
            yield self.between(low, stop - 1)


def write_records(store: StoreSettings, identity: object, keys: Array, **columns: Array) -> SortedChunk:
    """Write a chunk of uint64 columns, given in key order. `identity` tells it from the build's other chunks."""
    with new_entry(store, key := scratch_key(identity)) as entry:
        entry.arrays.update(key_arrays(keys), **columns)
        entry.details = list(columns)
    return SortedChunk.of(store, key, len(keys))


def read_records(store: StoreSettings, wanted: KeyRange) -> dict[str, Array]:
    """A range's "keys" and columns, chunk after chunk."""
    parts = []
    for key in wanted.chunks:
        chunk = BlockFile(path_of(store, key))
        start, keys = find(chunk, wanted)
        columns = {name: chunk.part(name, "<u8", start, start + len(keys)) for name in chunk.details(list[str])}
        parts.append({"keys": keys, **columns})
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


@step("sort", scope="build")
def merge_records(store: StoreSettings, wanted: KeyRange) -> SortedChunk:
    records = read_records(store, wanted)
    order = np.argsort(records["keys"], kind="stable")
    return write_records(store, ("merged", wanted), **{name: column[order] for name, column in records.items()})


def external_sort(
    runner: Runner,
    stage: str,
    store: StoreSettings,
    chunks: Iterable[SortedChunk],
    capacity: int,
    *,
    keys: int = ALL_KEYS,
    merge: Step[[Any, KeyRange], SortedChunk] = merge_records,
) -> SortedRuns:
    """Merge chunks of keys below `keys`, level by level. `merge` makes one chunk of a range, and may reduce it."""

    def describe(item: tuple[int, KeyRange]) -> Call[SortedChunk]:
        label = f"{merge.__qualname__.replace('_', ' ')}, group {item[0]} of {count}, keys from {item[1].low:x}"
        call = merge.call(label, store, item[1])
        call.stage = stage
        return call

    runs = [[chunk] for chunk in chunks]
    while (count := -(-len(runs) // FAN_IN)) > 1:
        borders = pairwise(len(runs) * at // count for at in range(count + 1))
        groups = [SortedRuns(runs[first:stop], capacity, keys) for first, stop in borders]
        runs = [[] for _ in groups]
        ranges = ((number, wanted) for number, group in enumerate(groups) for wanted in group.ranges())
        for (number, wanted), chunk in runner.map(ranges, describe):
            chunk.low = wanted.low
            runs[number].append(chunk)
    return SortedRuns(runs, capacity, keys)


def key_arrays(keys: Array) -> dict[str, Array]:
    """The arrays by which `find` knows its way around a chunk."""
    return {"keys": keys, "index": keys[::_INDEX_STEP], "count": np.array([len(keys)], "<i8")}


def find(chunk: BlockFile, wanted: KeyRange) -> tuple[int, Array]:
    """Where a range starts in a chunk, and its keys. Reads little more than those."""
    low, high = np.uint64(wanted.low), np.uint64(wanted.high)
    index = chunk.array("index", "<u8")
    start = max(int(index.searchsorted(low)) - 1, 0) * _INDEX_STEP
    stop = min(int(index.searchsorted(high, "right")) * _INDEX_STEP, int(chunk.array("count", "<i8")[0]))
    near = chunk.part("keys", "<u8", start, stop)
    skipped = int(near.searchsorted(low))
    return start + skipped, near[skipped : near.searchsorted(high, "right")]
