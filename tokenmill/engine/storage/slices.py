"""A slice: some of one entry's documents, in their final order."""

import numpy as np
from msgspec import Struct, structs

from tokenmill.engine.core.arrays import Array
from tokenmill.engine.core.documents import Documents
from tokenmill.engine.core.ledger import Counts
from tokenmill.engine.core.splits import Stream
from tokenmill.engine.core.step import StepResult
from tokenmill.engine.storage import store
from tokenmill.engine.storage.store import StoreSettings


class DocSlice(Struct, frozen=True, kw_only=True):
    entry: str
    source: int = 0
    file: int = 0
    line: int = 0
    """These three are added to the entry's origins, which cannot know where their shard lies."""
    stream: Stream
    documents: int
    tokens: int
    extent: store.Extent | None = None
    """The part of the entry that it draws on. None is all of it."""
    picks: str | None = None
    """The store's key for the documents' numbers in that part. None takes them all, in order."""
    cut_off: int = 0
    """How many of its tokens the packing will cut off, once that has been measured."""

    @property
    def label(self) -> str:
        first = self.extent.first_document if self.extent else 0
        return f"{self.stream} of source {self.source}, file {self.file}, {self.picks or self.entry:.8} from {first}"


class Selection(StepResult):
    """The result of a task that narrows, repeats or reorders slices."""

    slices: list[DocSlice]
    ledger: Counts

    @classmethod
    def of(cls, settings: StoreSettings, slices: list[DocSlice], ledger: Counts | None = None) -> "Selection":
        slices = [doc_slice for doc_slice in slices if doc_slice.documents]
        files = (store.path_of(settings, doc_slice.picks) for doc_slice in slices if doc_slice.picks)
        return cls(slices, dict(ledger or {}), signatures=settings.folders.signatures(*files))


class OpenSlice:
    def __init__(self, settings: StoreSettings, doc_slice: DocSlice) -> None:
        self.settings, self.doc_slice = settings, doc_slice
        self.entry = entry = store.Entry(settings, doc_slice.entry)
        self.stored = entry.documents_in(doc_slice.extent) if doc_slice.extent else entry.documents
        picks = store.load_array(settings, doc_slice.picks, "<u4") if doc_slice.picks else None
        self.picks = np.arange(doc_slice.documents) if picks is None else picks.astype(np.int64)
        """The number in `stored` of each of the slice's documents."""

    @property
    def lengths(self) -> Array:
        return self.stored.lengths[self.picks]

    def starts(self, which: slice) -> Array:
        """Where some of the slice's documents start among the entry's tokens."""
        return self.stored.offsets[self.picks[which]] + (
            self.doc_slice.extent.first_token if self.doc_slice.extent else 0
        )

    def documents(self, which: Array | slice = slice(None)) -> Documents:
        """The slice's documents, or some of them, with their true origins."""
        documents = self.stored.take(self.picks[which])
        for name in ("source", "file", "line"):
            documents.origins[name] += getattr(self.doc_slice, name)
        return documents

    def narrowed(self, which: Array, stream: Stream | None = None) -> DocSlice:
        """A slice of the documents that `which` picks from this one: by mask, or by number in any order."""
        picks = self.picks[which]
        return structs.replace(
            self.doc_slice,
            stream=stream or self.doc_slice.stream,
            cut_off=0,
            documents=len(picks),
            tokens=int(self.stored.lengths[picks].sum()),
            picks=store.save_array(self.settings, picks.astype("<u4")) if len(picks) else None,
        )
