"""Drop documents by their length in tokens."""

from collections.abc import Iterable

import numpy as np

from tokenmill.engine.core.ledger import Ledger
from tokenmill.engine.core.runner import Runner
from tokenmill.engine.core.step import step
from tokenmill.engine.recipe import Recipe
from tokenmill.engine.shaping.base import CorpusStep, drop_marked, selected
from tokenmill.engine.storage.slices import DocSlice, OpenSlice, Selection


class LengthLimits(CorpusStep, frozen=True):
    min_tokens: int | None
    max_tokens: int | None
    max_length_ratio: float | None
    paired: bool
    added_bos: tuple[int | None, ...]

    reasons = ("too_few_tokens", "too_many_tokens", "length_ratio")

    @staticmethod
    def applies(recipe: Recipe) -> bool:
        return bool(recipe.min_tokens or recipe.max_tokens or recipe.max_length_ratio)

    def run(self, runner: Runner, slices: Iterable[DocSlice], ledger: Ledger) -> Iterable[DocSlice]:
        return selected(runner, slices, lambda doc_slice: limit_lengths.call(doc_slice.label, self, doc_slice), ledger)


@step("length")
def limit_lengths(limits: LengthLimits, doc_slice: DocSlice) -> Selection:
    documents = OpenSlice(limits, doc_slice).documents()
    lengths = documents.column_lengths if limits.paired else documents.lengths[:, None]
    lengths = lengths + [bos is not None for bos in limits.added_bos][: lengths.shape[1]]
    shortest, longest = lengths.min(axis=1), lengths.max(axis=1)
    lopsided = longest > shortest * limits.max_length_ratio if limits.max_length_ratio else np.zeros(len(lengths), bool)
    marks = shortest < (limits.min_tokens or 0), longest > (limits.max_tokens or np.inf), lopsided
    return drop_marked(limits, [doc_slice], dict(zip(limits.reasons, marks, strict=True)))
