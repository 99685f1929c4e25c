"""Documents from many entries in a new order, whose tokens stay where they are until they are written."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tokenmill.engine.core.arrays import Array, kernel, offsets_of
from tokenmill.engine.core.documents import Documents
from tokenmill.engine.recipe.job import Job
from tokenmill.engine.storage import store
from tokenmill.engine.storage.blockfile import BlockFile
from tokenmill.engine.storage.slices import DocSlice, OpenSlice, Selection, Stream

_DOCUMENT_BYTES = 128


def weigh(job: Job, run: DocSlice) -> int:
    """Roughly the bytes that a task handles to move a run."""
    return run.tokens * np.dtype(job.dtype).itemsize + run.documents * _DOCUMENT_BYTES


@dataclass(frozen=True)
class DocLocations:
    """Documents, and where their tokens are."""

    documents: Documents
    entries: list[str]
    holders: Array
    """Each document's place in `entries`."""
    starts: Array
    """Where each starts among its entry's tokens."""

    @classmethod
    def within(cls, entry: str, documents: Documents, starts: Array) -> "DocLocations":
        return cls(documents, [entry], np.zeros(len(documents), np.int32), starts)

    @classmethod
    def of(cls, opened: OpenSlice, which: slice = slice(None)) -> "DocLocations":
        return cls.within(opened.run.entry, opened.documents(which), opened.starts(which))

    @classmethod
    def in_order(cls, parts: Sequence["DocLocations"], order: Array) -> "DocLocations":
        """Join parts that each lie in one entry, and reorder their documents."""
        numbers = {entry: at for at, entry in enumerate(dict.fromkeys(part.entries[0] for part in parts))}
        holders = np.concatenate([part.holders + numbers[part.entries[0]] for part in parts])
        documents = Documents.join([part.documents for part in parts]).take(order)
        return cls(documents, list(numbers), holders[order], np.concatenate([part.starts for part in parts])[order])


def weave(job: Job, key: str, stream: Stream, located: DocLocations) -> Selection:
    """Store documents by reference, as one run."""
    with store.new_entry(job, key) as entry:
        entry.add(located.documents, np.empty(0, job.dtype))
        entry.arrays.update(holders=located.holders.astype("<i4"), starts=located.starts.astype("<i8"))
        entry.details = located.entries
    count, tokens = len(located.documents), int(located.documents.offsets[-1])
    run = DocSlice(entry=key, base=(0, 0, 0), stream=stream, documents=count, tokens=tokens)
    return Selection(runs=[run] if count else [], ledger={}, signatures=job.folders.signatures(store.path_of(job, key)))


def open_entry(job: Job, key: str) -> store.Entry:
    entry = store.Entry(job, key)
    return _IndirectEntry(job, key) if "holders" in entry else entry


class _IndirectEntry(store.Entry):
    def __init__(self, job: Job, key: str) -> None:
        super().__init__(job, key)
        self._job = job

    def read_tokens(self, out: Array, starts: Array, lengths: Array) -> None:
        self._read(checked_tokens, copy_tokens, out, starts, lengths)

    def read_mask(self, out: Array, starts: Array, lengths: Array) -> None:
        self._read(checked_mask, copy_mask, out, starts, lengths)

    def _read(
        self, check: Callable[..., Array], copy: Callable[..., None], out: Array, starts: Array, lengths: Array
    ) -> None:
        starts, lengths = starts[lengths > 0], lengths[lengths > 0]
        offsets, entries = self.documents.offsets, self.details(list[str])
        document = offsets.searchsorted(starts, "right") - 1
        starts = starts - offsets[document] + self.array("starts", "<i8")[document]
        targets = offsets_of(lengths)[:-1]
        # One entry at a time: there may be more of them than a process can have open.
        for holder, mine in by_entry(self.array("holders", "<i4")[document]):
            values = check(self._job, entries[holder], starts[mine], lengths[mine])
            copy(values, starts[mine], lengths[mine], out, targets[mine])


def by_entry(holders: Array) -> Iterator[tuple[int, Array]]:
    """Each holder that occurs, and where it does."""
    borders = offsets_of(np.bincount(holders))
    order = np.argsort(holders.astype(np.min_scalar_type(len(borders))), kind="stable")  # Narrow types sort by radix.
    for holder in np.flatnonzero(np.diff(borders)).tolist():
        yield holder, order[borders[holder] : borders[holder + 1]]


def checked_tokens(job: Job, entry: str, starts: Array, lengths: Array) -> Array:
    return _checked(job, entry, "tokens", job.dtype, starts, starts + lengths)


def checked_mask(job: Job, entry: str, starts: Array, lengths: Array) -> Array:
    return _checked(job, entry, "mask", "u1", starts // 8, (starts + lengths + 7) // 8)


def _checked(job: Job, entry: str, name: str, dtype: str, starts: Array, stops: Array) -> Array:
    values = BlockFile(store.path_of(job, entry)).array(name, dtype, (starts, stops - starts))
    # Compiled code checks no bounds, and would pass off stray memory as tokens.
    if stops.max() > len(values):
        raise IndexError("spans reach outside their entry")
    return values


@kernel
def copy_tokens(values: Array, starts: Array, lengths: Array, out: Array, targets: Array) -> None:
    for span in range(len(starts)):
        source = values[starts[span] : starts[span] + lengths[span]]
        target = out[targets[span] : targets[span] + lengths[span]]
        for index in range(len(target)):
            target[index] = source[index]


@kernel
def copy_mask(bits: Array, starts: Array, lengths: Array, out: Array, targets: Array) -> None:
    for span in range(len(starts)):
        target = out[targets[span] : targets[span] + lengths[span]]
        for index in range(len(target)):
            bit = starts[span] + index
            target[index] = (bits[bit >> 3] >> (7 - (bit & 7))) & 1
