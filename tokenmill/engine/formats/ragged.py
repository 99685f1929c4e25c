"""Slicing and joining ragged arrays row by row."""

from collections.abc import Sequence

import numpy as np

from tokenmill.engine.core.arrays import Array, Ragged, gather, offsets_of


def rows_of(ragged: Ragged, start: int, stop: int) -> Ragged:
    offsets = ragged.offsets[start : stop + 1]
    return Ragged(ragged.values[offsets[0] : offsets[-1]], offsets - offsets[0])


def of_table(table: Array) -> Ragged:
    return Ragged(table.reshape(-1), np.arange(len(table) + 1) * table.shape[1])


def interleave(parts: Sequence[Ragged]) -> Ragged:
    """Rows that each hold that row of every part, in turn."""
    if len(parts) == 1:
        return parts[0]
    bases = offsets_of([len(part.values) for part in parts])
    starts = np.stack([part.offsets[:-1] for part in parts], axis=1) + bases[:-1]
    lengths = np.stack([part.lengths for part in parts], axis=1)
    values = gather(np.concatenate([part.values for part in parts]), starts.ravel(), lengths.ravel())
    return Ragged.from_lengths(values, lengths.sum(axis=1))
