"""--min-chars, --max-chars and --truncate-chars."""

from typing import Self

import numpy as np

from tokenmill.engine.core.arrays import Array
from tokenmill.engine.filters.base import RecordStep, Screening
from tokenmill.engine.recipe import Recipe, Source
from tokenmill.engine.sources.model import Records


def _lengths(records: Records) -> Array:
    """By column and record."""
    return np.array([[len(text or "") for text in column] for column in records.columns], np.int64)


class LimitLength(RecordStep, frozen=True):
    min_chars: int | None
    max_chars: int | None
    per_column: bool
    """The sides of a pair are measured apart, and a record's other fields together."""

    @classmethod
    def of(cls, recipe: Recipe, source: Source) -> Self | None:
        return cls(recipe.min_chars, recipe.max_chars, recipe.paired) if recipe.min_chars or recipe.max_chars else None

    def apply(self, screening: Screening) -> None:
        lengths = _lengths(screening.records)
        lengths = lengths if self.per_column else lengths.sum(axis=0, keepdims=True)
        screening.drop("too_few_chars", lengths.min(axis=0) < (self.min_chars or 0))
        screening.drop("too_many_chars", lengths.max(axis=0) > (self.max_chars or np.inf))


class Truncate(RecordStep, frozen=True):
    chars: int

    @classmethod
    def of(cls, recipe: Recipe, source: Source) -> Self | None:
        return cls(recipe.truncate_chars) if recipe.truncate_chars else None

    def apply(self, screening: Screening) -> None:
        records = screening.records
        excess = np.maximum(_lengths(records)[:, screening.kept] - self.chars, 0)
        records.tallies["documents.truncated"] += int(excess.any(axis=0).sum())
        records.tallies["characters.truncated"] += int(excess.sum())
        records.columns = [[text and text[: self.chars] for text in column] for column in records.columns]
