"""--subsample: a fraction of the records, chosen by a hash of their text."""

from typing import Any, Self

import numpy as np
import xxhash

from tokenmill.engine.core.documents import as_fractions
from tokenmill.engine.filters.base import RecordStep, Screening
from tokenmill.engine.recipe import Recipe, Source


class Subsample(RecordStep, frozen=True):
    fraction: float
    seed: int

    @classmethod
    def of(cls, recipe: Recipe, source: Source) -> Self | None:
        fraction = recipe.option(source, "subsample")
        return cls(fraction, recipe.subsample_seed) if fraction else None

    def apply(self, screening: Screening) -> None:
        rows = zip(*screening.records.columns, strict=True)
        draws = np.array([xxhash.xxh64_intdigest(_as_bytes(row), self.seed) for row in rows], np.uint64)
        screening.drop("subsample", as_fractions(draws) >= self.fraction)


def _as_bytes(value: Any) -> bytes:
    """Only the strings of a record count, so that every file format gives the same choice."""
    if isinstance(value, dict):
        value = [value[key] for key in sorted(value)]
    if isinstance(value, tuple | list):
        return b"\0".join(filter(None, map(_as_bytes, value)))
    return value.encode() if isinstance(value, str) else b""
