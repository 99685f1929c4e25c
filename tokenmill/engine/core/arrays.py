"""Flat values plus offsets, and the compiled loop that moves them."""

import ctypes
import functools
from collections.abc import Callable, Sequence, Sized
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile a loop with Numba at its first call, so that processes that never run it skip the import."""

    @functools.cache
    def compiled() -> Any:
        import numba

        return numba.njit(cache=True, nogil=True)(function)

    return cast(Function, functools.wraps(function)(lambda *arguments: compiled()(*arguments)))


def release_spare_memory() -> None:
    """Workers' malloc keeps freed memory for the next batch. Give it back before something large needs the room."""
    with suppress(AttributeError, TypeError):  # Only glibc has this.
        ctypes.CDLL(None).malloc_trim(0)


def offsets_of(lengths: Any) -> Array:
    """Where each of `lengths` starts when laid end to end, followed by their total."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, dtype=np.int64, out=offsets[1:])
    return offsets


def lengths_of(sequences: Sequence[Sized]) -> Array:
    return np.fromiter(map(len, sequences), np.int64, len(sequences))


def ranges(starts: Array, counts: Array) -> Array:
    """`arange(start, start + count)` for every pair, joined."""
    offsets = offsets_of(counts)
    return np.repeat(starts - offsets[:-1], counts) + np.arange(offsets[-1])


def group_sums(values: Array, offsets: Array) -> Array:
    """The sum of `values[offsets[i]:offsets[i + 1]]` for every i. Groups may be empty."""
    return np.diff(offsets_of(values)[offsets])


def literal(token: Any) -> Any:
    """The start that makes `gather` repeat a token instead of copying."""
    return -1 - token


@kernel
def _gather(values: Array, starts: Array, lengths: Array, out: Array) -> None:
    position = 0
    for span in range(len(starts)):
        start, length = starts[span], lengths[span]
        target = out[position : position + length]
        if start < 0:
            target[:] = -1 - start
        else:
            source = values[start : start + length]
            for index in range(len(source)):
                target[index] = source[index]
        position += length


def gather(values: Array, starts: Array, lengths: Array, dtype: DTypeLike | None = None) -> Array:
    """Join the spans `values[start:start + length]`, and runs of `literal` tokens, into a new array."""
    return gather_into(np.empty(int(lengths.sum()), dtype or values.dtype), values, starts, lengths)


def gather_into(out: Array, values: Array, starts: Array, lengths: Array) -> Array:
    starts, lengths = np.array(starts, np.int64), np.array(lengths, np.int64)
    # Compiled code checks no bounds, and would pass off stray memory as tokens.
    if lengths.sum() != len(out) or (lengths < 0).any() or ((starts + lengths)[starts >= 0] > len(values)).any():
        raise IndexError("spans reach outside their arrays")
    # Always read-only, or Numba would compile the loop once for each kind of array.
    values = np.ascontiguousarray(values).view()
    values.flags.writeable = False
    _gather(values, starts, lengths, out)
    return out


@dataclass(frozen=True)
class Ragged:
    """Sequences of unequal length: the i-th is `values[offsets[i]:offsets[i + 1]]`."""

    values: Array
    offsets: Array

    @classmethod
    def from_lengths(cls, values: Array, lengths: Any) -> "Ragged":
        return cls(values, offsets_of(lengths))

    @classmethod
    def from_lists(cls, sequences: Sequence[Sequence[int]], dtype: DTypeLike = np.uint32) -> "Ragged":
        offsets = offsets_of(lengths_of(sequences))
        return cls(np.fromiter(chain.from_iterable(sequences), dtype, offsets[-1]), offsets)

    @classmethod
    def from_arrays(cls, arrays: Sequence[Array]) -> "Ragged":
        return cls.from_lengths(np.concatenate(arrays), lengths_of(arrays))

    @classmethod
    def from_bytes(cls, strings: Sequence[bytes]) -> "Ragged":
        return cls.from_lengths(np.frombuffer(b"".join(strings), np.uint8), lengths_of(strings))

    @classmethod
    def join(cls, parts: Sequence["Ragged"]) -> "Ragged":
        lengths = np.concatenate([part.lengths for part in parts])
        return cls.from_lengths(np.concatenate([part.values for part in parts]), lengths)

    @property
    def lengths(self) -> Array:
        return np.diff(self.offsets)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: int) -> Array:
        return self.values[self.offsets[index] : self.offsets[index + 1]]

    def sliced(self, start: int, stop: int) -> "Ragged":
        offsets = self.offsets[start : stop + 1]
        return Ragged(self.values[offsets[0] : offsets[-1]], offsets - offsets[0])

    def take(self, indices: Array) -> "Ragged":
        lengths = self.lengths[indices]
        return Ragged.from_lengths(gather(self.values, self.offsets[:-1][indices], lengths), lengths)

    def replaced(self, indices: Array, others: "Ragged") -> "Ragged":
        """These sequences, with `others` in the places that `indices` name."""
        if not len(indices):
            return self
        starts, lengths = self.offsets[:-1].copy(), self.lengths
        starts[indices], lengths[indices] = others.offsets[:-1] + len(self.values), others.lengths
        return Ragged.from_lengths(gather(np.concatenate([self.values, others.values]), starts, lengths), lengths)
