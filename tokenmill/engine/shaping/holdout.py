"""Move a share of the training documents to the validation and test splits."""

from collections.abc import Iterable

from tokenmill.engine.core.ledger import Ledger
from tokenmill.engine.core.runner import Runner
from tokenmill.engine.core.splits import Stream, held_out
from tokenmill.engine.core.step import step
from tokenmill.engine.recipe import Recipe
from tokenmill.engine.shaping.base import CorpusStep, selected
from tokenmill.engine.storage.slices import DocSlice, OpenSlice, Selection


class HoldOut(CorpusStep, frozen=True):
    validation: float
    test: float
    split_seed: int

    @staticmethod
    def applies(recipe: Recipe) -> bool:
        return bool(recipe.validation or recipe.test)

    def run(self, runner: Runner, slices: Iterable[DocSlice], ledger: Ledger) -> Iterable[DocSlice]:
        return selected(runner, slices, lambda doc_slice: hold_out.call(doc_slice.label, self, doc_slice), ledger)


@step("split")
def hold_out(settings: HoldOut, doc_slice: DocSlice) -> Selection:
    if doc_slice.stream.split != "train":
        return Selection.of(settings, [doc_slice])
    opened = OpenSlice(settings, doc_slice)
    marks = held_out(opened.documents().hashes, settings.validation, settings.test, settings.split_seed)
    moved = [opened.narrowed(marked, Stream(split, doc_slice.stream.group)) for split, marked in marks.items()]
    return Selection.of(settings, [opened.narrowed(~(marks["validation"] | marks["test"])), *moved])
