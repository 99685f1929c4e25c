"""A run: some of one entry's documents, in their final order."""

import numpy as np
from msgspec import Struct, structs

from tokenmill.engine.core.arrays import Array
from tokenmill.engine.core.documents import Documents
from tokenmill.engine.core.ledger import Counts
from tokenmill.engine.core.step import StepResult
from tokenmill.engine.recipe.job import Job
from tokenmill.engine.storage import store

SPLITS = ("train", "validation", "test")


class Stream(Struct, frozen=True, order=True):
    """A sequence of documents that is packed and written on its own."""

    split: str
    group: str = ""
    """Set where parts of a split stay apart, such as sources."""

    def __str__(self) -> str:
        return f"{self.split}-{self.group}" if self.group else self.split


class DocSlice(Struct, frozen=True, kw_only=True):
    entry: str
    base: tuple[int, int, int]
    """The source, file and line to add to the entry's origins, which cannot know where their shard lies."""
    stream: Stream
    documents: int
    tokens: int
    extent: store.Extent | None = None
    """The part of the entry that it draws on. None is all of it."""
    picks: str | None = None
    """The store's key for the documents' numbers in that part. None takes them all, in order."""


class Selection(StepResult):
    """The result of a task that narrows, repeats or reorders runs."""

    runs: list[DocSlice]
    ledger: Counts

    @classmethod
    def of(cls, job: Job, runs: list[DocSlice], ledger: Counts) -> "Selection":
        runs = [run for run in runs if run.documents]
        return cls(
            runs=runs,
            ledger=dict(ledger),
            signatures=job.folders.signatures(*(store.path_of(job, run.picks) for run in runs if run.picks)),
        )


class OpenSlice:
    def __init__(self, job: Job, run: DocSlice) -> None:
        self.job, self.run = job, run
        entry = store.Entry(job, run.entry)
        self.stored = entry.documents_in(run.extent) if run.extent else entry.documents
        self.picks = store.load_array(job, run.picks, "<u4").astype(np.int64) if run.picks else np.arange(run.documents)
        """The number in `stored` of each of the run's documents."""

    @property
    def lengths(self) -> Array:
        return self.stored.lengths[self.picks]

    def starts(self, which: slice) -> Array:
        """Where some of the run's documents start among the entry's tokens."""
        return self.stored.offsets[self.picks[which]] + (self.run.extent.first_token if self.run.extent else 0)

    def documents(self, which: Array | slice = slice(None)) -> Documents:
        """The run's documents, or some of them, with their true origins."""
        documents = self.stored.take(self.picks[which])
        for name, base in zip(("source", "file", "line"), self.run.base, strict=True):
            documents.origins[name] += base
        return documents

    def narrowed(self, which: Array, stream: Stream | None = None) -> DocSlice:
        """A run of the documents that `which` picks from this one: by mask, or by number in any order."""
        picks = self.picks[which]
        return structs.replace(
            self.run,
            stream=stream or self.run.stream,
            documents=len(picks),
            tokens=int(self.stored.lengths[picks].sum()),
            picks=store.save_array(self.job, picks.astype("<u4")) if len(picks) else None,
        )
