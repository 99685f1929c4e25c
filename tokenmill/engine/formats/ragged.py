"""Joining ragged arrays row by row."""

from collections.abc import Sequence

import numpy as np

from tokenmill.engine.core.arrays import Array, Ragged, gather, offsets_of


def of_table(table: Array) -> Ragged:
    return Ragged(table.reshape(-1), np.arange(len(table) + 1) * table.shape[1])


def interleave(arrays: Sequence[Ragged]) -> Ragged:
    """Rows that each hold that row of every array, in order."""
    if len(arrays) == 1:
        return arrays[0]
    bases = offsets_of([len(array.values) for array in arrays])
    starts = np.stack([array.offsets[:-1] for array in arrays], axis=1) + bases[:-1]
    lengths = np.stack([array.lengths for array in arrays], axis=1)
    values = gather(np.concatenate([array.values for array in arrays]), starts.ravel(), lengths.ravel())
    return Ragged.from_lengths(values, lengths.sum(axis=1))
