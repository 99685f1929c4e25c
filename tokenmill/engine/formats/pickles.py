"""Pickled dicts of 2-D int64 arrays, written and read as plain bytes.

NumPy 2's own pickles name modules that NumPy 1 lacks. These call `numpy.ndarray(shape, "<i8", bytearray(data))`,
which every version has. Reading compares bytes with what writing gives, so nothing is ever unpickled.
"""

import functools
import pickle as op
import struct
from collections.abc import Sequence

import numpy as np

from tokenmill.engine.core.arrays import Array


def _text(value: str) -> bytes:
    return op.SHORT_BINUNICODE + bytes([len(value)]) + value.encode()


_START = op.PROTO + b"\x04" + op.EMPTY_DICT + op.MARK
_BEFORE_SHAPE = _text("numpy") + _text("ndarray") + op.STACK_GLOBAL
_SHAPE = struct.Struct("<cici")
_AFTER_SHAPE = op.TUPLE2 + _text("<i8") + _text("builtins") + _text("bytearray") + op.STACK_GLOBAL + op.BINBYTES8
_AFTER_DATA = op.TUPLE1 + op.REDUCE + op.TUPLE3 + op.REDUCE
_END = op.SETITEMS + op.STOP


@functools.lru_cache(1 << 12)
def _array_head(key: str, rows: int, width: int) -> bytes:
    shape = _SHAPE.pack(op.BININT, rows, op.BININT, width)
    return _text(key) + _BEFORE_SHAPE + shape + _AFTER_SHAPE + (8 * rows * width % 2**64).to_bytes(8, "little")


def dump(arrays: dict[str, Array]) -> list[bytes | memoryview]:
    """The pickle, in chunks that share the arrays' memory."""
    chunks: list[bytes | memoryview] = [_START]
    for key, array in arrays.items():
        chunks += _array_head(key, *array.shape), array.reshape(-1).view(np.uint8).data, _AFTER_DATA
    return [*chunks, _END]


def load(data: Array, keys: Sequence[str]) -> list[Array]:
    """The arrays that `dump` wrote under these keys. Raises ValueError for any other bytes."""
    arrays, at = [], 0

    def skip(expected: bytes) -> None:
        nonlocal at
        if data[at : at + len(expected)].tobytes() != expected:
            raise ValueError("a member is not a pickled batch")
        at += len(expected)

    skip(_START)
    for key in keys:
        shape = data[at + len(_text(key) + _BEFORE_SHAPE) :][: _SHAPE.size].tobytes().ljust(_SHAPE.size)
        _, rows, _, width = _SHAPE.unpack(shape)
        skip(_array_head(key, abs(rows), abs(width)))
        if at + 8 * rows * width > len(data):
            raise ValueError("a batch is larger than its member")
        arrays.append(data[at : at + 8 * rows * width].view("<i8").reshape(rows, width))
        at += 8 * rows * width
        skip(_AFTER_DATA)
    skip(_END)
    if at != len(data):
        raise ValueError("a member holds more than its batch")
    return arrays
