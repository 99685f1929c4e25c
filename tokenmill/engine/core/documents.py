"""All that is known of stored documents apart from their tokens."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tokenmill.engine.core.arrays import Array, group_sums, offsets_of, ranges

ORIGIN = np.dtype([("source", "<u2"), ("file", "<u4"), ("line", "<u8")])


@dataclass(frozen=True)
class Documents:
    """Documents whose tokens lie end to end: document by document, then column by column, unit by unit."""

    origins: Array
    """ORIGIN records."""
    hashes: Array
    """uint64 [document, 2]: the 128-bit hash of the text."""
    units: Array
    """uint32 [document, column]: how many units, which are whole texts or sentences."""
    unit_lengths: Array
    """uint32 [unit]: how many tokens."""

    def __len__(self) -> int:
        return len(self.origins)

    @cached_property
    def first_units(self) -> Array:
        """Where each document starts among the units, followed by their count."""
        return offsets_of(self.units.sum(axis=1, dtype=np.int64))

    @cached_property
    def unit_offsets(self) -> Array:
        """Where each unit starts among the tokens, followed by their count."""
        return offsets_of(self.unit_lengths)

    @cached_property
    def offsets(self) -> Array:
        """Where each document starts among the tokens, followed by their count."""
        return self.unit_offsets[self.first_units]

    @cached_property
    def lengths(self) -> Array:
        return np.diff(self.offsets)

    @property
    def column_lengths(self) -> Array:
        """[document, column]: how many tokens."""
        return group_sums(self.unit_lengths, offsets_of(self.units.ravel())).reshape(self.units.shape)

    @property
    def sources(self) -> Array:
        return self.origins["source"]

    def take(self, picks: Array) -> "Documents":
        starts = self.first_units[picks]
        units = ranges(starts, self.first_units[picks + 1] - starts)
        # `take` moves records and rows whole, which is ten times faster than indexing.
        origins, hashes, counts = (array.take(picks, axis=0) for array in (self.origins, self.hashes, self.units))
        return Documents(origins, hashes, counts, self.unit_lengths[units])

    @classmethod
    def join(cls, parts: Sequence["Documents"]) -> "Documents":
        return cls(
            # As opaque bytes, or NumPy would copy field by field.
            np.concatenate([part.origins.view(f"V{ORIGIN.itemsize}") for part in parts]).view(ORIGIN),
            np.concatenate([part.hashes for part in parts]),
            np.concatenate([part.units for part in parts]),
            np.concatenate([part.unit_lengths for part in parts]),
        )


def seeded_draws(hashes: Array, seed: int, purpose: int) -> Array:
    """A uniform uint64 for each document that depends only on its text, the seed and what it is drawn for."""
    salt = scramble(scramble(np.array([seed], np.uint64)) + np.uint64(purpose))
    return scramble(scramble(hashes[:, 0] ^ salt) + hashes[:, 1])


def position_draws(first: int, count: int, *seeds: int) -> Array:
    """A distinct random uint64 for each position in a sequence, however the sequence was sharded or stored."""
    salt = np.zeros(1, np.uint64)
    for seed in seeds:
        salt = scramble(salt + np.uint64(seed))
    return scramble(scramble(np.arange(first, first + count, dtype=np.uint64) ^ salt) + salt)


def as_fractions(draws: Array) -> Array:
    """Uniform uint64 values as floats in [0, 1), from as many bits as a float holds."""
    return (draws >> np.uint64(11)) / 2.0**53


def scramble(values: Array) -> Array:
    """SplitMix64's step, a permutation of uint64. Unlike NumPy's generators, it can never change."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))
