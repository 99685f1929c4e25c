"""Documents from many entries in a new order, whose tokens stay where they are until they are written."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tokenmill.engine.core.arrays import Array, kernel, offsets_of
from tokenmill.engine.core.documents import Documents
from tokenmill.engine.core.splits import Stream
from tokenmill.engine.storage import store
from tokenmill.engine.storage.blockfile import BlockFile
from tokenmill.engine.storage.slices import DocSlice, OpenSlice, Selection
from tokenmill.engine.storage.store import StoreSettings

_DOCUMENT_BYTES = 128


def weigh(settings: StoreSettings, documents: int, tokens: int) -> int:
    """Roughly the bytes that a task handles to move so many documents and tokens."""
    return tokens * np.dtype(settings.dtype).itemsize + documents * _DOCUMENT_BYTES


@dataclass(frozen=True)
class DocLocations:
    """Documents, and where their tokens are."""

    documents: Documents
    entries: list[str]
    entry_index: Array
    """Each document's position in `entries`."""
    starts: Array
    """Where each starts among its entry's tokens."""

    @classmethod
    def within(cls, entry: str, documents: Documents, starts: Array) -> "DocLocations":
        return cls(documents, [entry], np.zeros(len(documents), np.int32), starts)

    @classmethod
    def of(cls, opened: OpenSlice, which: slice = slice(None)) -> "DocLocations":
        entry, documents, picks = opened.entry, opened.documents(which), opened.picks[which]
        if "entry_index" not in entry:
            return cls.within(opened.doc_slice.entry, documents, opened.starts(which))
        index, starts = entry.array("entry_index", "<i4")[picks], entry.array("starts", "<i8")[picks]
        return cls(documents, entry.details(list[str]), index, starts)

    @classmethod
    def in_order(cls, parts: Sequence["DocLocations"], order: Array) -> "DocLocations":
        """Join parts, and reorder their documents."""
        entries = dict.fromkeys(entry for part in parts for entry in part.entries)
        numbers = {entry: at for at, entry in enumerate(entries)}
        entry_index = np.concatenate(
            [np.array([numbers[e] for e in part.entries], np.int32)[part.entry_index] for part in parts]
        )
        documents = Documents.join([part.documents for part in parts]).take(order)
        return cls(documents, list(numbers), entry_index[order], np.concatenate([part.starts for part in parts])[order])


def write_indirect(settings: StoreSettings, key: str, stream: Stream, locations: DocLocations) -> Selection:
    """Store documents by reference, as one slice."""
    with store.new_entry(settings, key) as entry:
        entry.add(locations.documents, np.empty(0, settings.dtype))
        entry.arrays.update(entry_index=locations.entry_index.astype("<i4"), starts=locations.starts.astype("<i8"))
        entry.details = locations.entries
    count, tokens = len(locations.documents), int(locations.documents.offsets[-1])
    doc_slice = DocSlice(entry=key, stream=stream, documents=count, tokens=tokens)
    return Selection(
        slices=[doc_slice] if count else [],
        ledger={},
        signatures=settings.folders.signatures(store.path_of(settings, key)),
    )


def open_entry(settings: StoreSettings, key: str) -> store.Entry:
    entry = store.Entry(settings, key)
    return _IndirectEntry(settings, key) if "entry_index" in entry else entry


class _IndirectEntry(store.Entry):
    def __init__(self, settings: StoreSettings, key: str) -> None:
        super().__init__(settings, key)
        self._settings = settings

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
        for index, mine in by_entry(self.array("entry_index", "<i4")[document]):
            values = check(self._settings, entries[index], starts[mine], lengths[mine])
            copy(values, starts[mine], lengths[mine], out, targets[mine])


def by_entry(entry_index: Array) -> Iterator[tuple[int, Array]]:
    """Each entry that occurs, and where it does."""
    borders = offsets_of(np.bincount(entry_index))
    order = np.argsort(
        entry_index.astype(np.min_scalar_type(len(borders))), kind="stable"
    )  # Narrow types sort by radix.
    for index in np.flatnonzero(np.diff(borders)).tolist():
        yield index, order[borders[index] : borders[index + 1]]


def checked_tokens(settings: StoreSettings, entry: str, starts: Array, lengths: Array) -> Array:
    return _checked(settings, entry, "tokens", settings.dtype, starts, starts + lengths)


def checked_mask(settings: StoreSettings, entry: str, starts: Array, lengths: Array) -> Array:
    return _checked(settings, entry, "mask", "u1", starts // 8, (starts + lengths + 7) // 8)


def _checked(settings: StoreSettings, entry: str, name: str, dtype: str, starts: Array, stops: Array) -> Array:
    values = BlockFile(store.path_of(settings, entry)).array(name, dtype, (starts, stops - starts))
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
