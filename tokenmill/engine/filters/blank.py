"""--keep-blank. The encoder drops blanks as "empty", because the ledger counts the tokens of a pair's other side."""

from functools import cache, partial
from typing import Any, Self

import numpy as np

from tokenmill.engine.core.arrays import Array
from tokenmill.engine.filters.base import RecordStep, Screening
from tokenmill.engine.recipe import Recipe, Source
from tokenmill.engine.sources.model import Records


def _cleared(column: list[Any], keeps_whitespace: bool) -> list[str]:
    if keeps_whitespace:
        return [text or "" for text in column]
    return [text if text and not text.isspace() else "" for text in column]


class SpareBlanks(RecordStep, frozen=True):
    """Later steps pass blank records by, so these count as empty, and not towards a limit."""

    keeps_whitespace: bool
    needs_all_columns: bool

    @classmethod
    def of(cls, recipe: Recipe, source: Source) -> Self | None:
        if recipe.chat or recipe.keep_blank == "all":
            return None
        return cls(recipe.keep_blank == "whitespace", recipe.paired)

    def apply(self, screening: Screening) -> None:
        screening.has_text = cache(partial(self._has_text, screening.records))

    def _has_text(self, records: Records) -> Array:
        filled = [list(map(bool, _cleared(column, self.keeps_whitespace))) for column in records.columns]
        return np.array(filled, bool).sum(axis=0) >= (len(filled) if self.needs_all_columns else 1)


class ClearBlanks(RecordStep, frozen=True):
    """A null, or a blank that is not kept, becomes ""."""

    keeps_whitespace: bool

    @classmethod
    def of(cls, recipe: Recipe, source: Source) -> Self | None:
        return None if recipe.chat else cls(recipe.keep_blank != "none")

    def apply(self, screening: Screening) -> None:
        screening.records.columns = [_cleared(column, self.keeps_whitespace) for column in screening.records.columns]
