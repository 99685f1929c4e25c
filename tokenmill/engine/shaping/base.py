"""The seam for what acts on stored documents."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import ClassVar, TypeVar

from msgspec import Struct

from tokenmill.engine.core.arrays import Array
from tokenmill.engine.core.ledger import Ledger
from tokenmill.engine.core.runner import Runner
from tokenmill.engine.core.step import Call
from tokenmill.engine.recipe import Recipe
from tokenmill.engine.shaping import external_sort
from tokenmill.engine.storage.slices import DocSlice, OpenSlice, Selection
from tokenmill.engine.storage.store import StoreSettings

Item = TypeVar("Item")


class CorpusStep(StoreSettings, frozen=True):
    """Its fields are its settings, and so its tasks' cache key."""

    reasons: ClassVar[tuple[str, ...]] = ()
    """Those under which it enters drops in the ledger."""

    @staticmethod
    def applies(recipe: Recipe) -> bool:
        raise NotImplementedError

    def run(self, runner: Runner, slices: Iterable[DocSlice], ledger: Ledger) -> Iterable[DocSlice]:
        """Whatever is not passed on must be entered in the ledger, or the build will not be committed."""
        raise NotImplementedError


class Batch(Struct):
    """One task's worth of consecutive slices."""

    slices: list[DocSlice]
    first: int
    """How many documents come before it."""
    documents: int = 0
    weight: int = 0


def batches(
    slices: Iterable[DocSlice],
    capacity: int,
    weigh: Callable[[DocSlice], int] = lambda doc_slice: doc_slice.documents,
    by: Callable[[DocSlice], Hashable] = lambda doc_slice: None,
) -> Iterator[Batch]:
    """Group the slices of each sequence that `by` tells apart, and yield each batch as soon as it is full."""
    filling: dict[Hashable, Batch] = {}
    for doc_slice in slices:
        batch = filling.setdefault(by(doc_slice), Batch([], 0))
        if batch.slices and (batch.weight + weigh(doc_slice) > capacity or len(batch.slices) == external_sort.FAN_IN):
            yield batch
            batch = filling[by(doc_slice)] = Batch([], batch.first + batch.documents)
        batch.slices.append(doc_slice)
        batch.documents += doc_slice.documents
        batch.weight += weigh(doc_slice)
    yield from filling.values()


def selected(
    runner: Runner, items: Iterable[Item], describe: Callable[[Item], Call[Selection]], ledger: Ledger
) -> Iterator[DocSlice]:
    """Run a task for each item, count what it drops, and pass on the rest."""
    for _, selection in runner.map(items, describe):
        ledger.update(selection.ledger)
        yield from selection.slices


def drop_marked(store: StoreSettings, slices: list[DocSlice], marks: dict[str, Array]) -> Selection:
    """Drop the documents that a reason marks, among those of all the slices. Each counts under its first reason."""
    kept_slices, ledger, first = [], Ledger(), 0
    for doc_slice in slices:
        own = {reason: marked[first : first + doc_slice.documents] for reason, marked in marks.items()}
        first += doc_slice.documents
        if any(marked.any() for marked in own.values()):
            opened = OpenSlice(store, doc_slice)
            documents = opened.documents()
            doc_slice = opened.narrowed(ledger.drop_marked(own, documents.sources, documents.lengths))
        kept_slices.append(doc_slice)
    return Selection.of(store, kept_slices, ledger)
