"""What the tokenizers' compiled loops share: wide loads, UTF-8 decoding and a trie. Importing it loads Numba."""

from collections.abc import Callable, Iterable
from typing import Any, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from tokenmill.engine.core.arrays import Array, Function, Ragged

BLOCK = 64
CODE_POINTS = 0x110000
END = 0xFF
"""Follows each text in `padded`. UTF-8 has no such byte."""


def loop(function: Function) -> Function:
    """Unlike `kernel`, these can call each other."""
    return cast(Function, numba.njit(cache=True, nogil=True)(function))


def inlined(function: Function) -> Function:
    """A step of a loop. It cannot allocate, and in return pays for no reference counts on its arrays."""
    return cast(Function, numba.njit(forceinline=True, _nrt=False, no_cpython_wrapper=True)(function))


def padded(texts: list[bytes]) -> Array:
    """The texts with END after each, and then room for a wide load to overshoot."""
    return np.frombuffer(b"\xff".join([*texts, bytes(BLOCK)]), np.uint8)


def byte_ranges(values: Iterable[int]) -> Array:
    """Byte values as the rows (lowest, highest) that `bytes_among` takes."""
    present = np.zeros(258, np.int8)
    present[np.fromiter(values, np.int64) + 1] = 1
    return np.flatnonzero(np.diff(present)).reshape(-1, 2) - np.array([0, 1])


def _load(context: Any, builder: Any, signature: Any, arguments: Any, kind: Any) -> Any:
    start = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.load(builder.bitcast(builder.gep(start, [arguments[1]]), kind.as_pointer()), align=1)


@intrinsic
def load_eight(typing: Any, data: Any, position: Any) -> tuple[Any, Callable[..., Any]]:
    """Eight bytes as one little-endian number."""
    return numba.int64(data, numba.int64), lambda *call: _load(*call, ir.IntType(64))  # type: ignore[call-arg]


@intrinsic
def _bytes_between(typing: Any, data: Any, position: Any, low: Any, high: Any) -> tuple[Any, Callable[..., Any]]:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector, index = ir.VectorType(ir.IntType(8), BLOCK), ir.IntType(32)

        def spread(value: Any) -> Any:
            first = builder.insert_element(vector(None), builder.trunc(value, vector.element), index(0))
            return builder.shuffle_vector(first, first, ir.VectorType(index, BLOCK)(None))

        above = builder.sub(_load(context, builder, signature, arguments, vector), spread(arguments[2]))
        inside = builder.icmp_unsigned("<=", above, spread(builder.sub(arguments[3], arguments[2])))
        return builder.bitcast(inside, ir.IntType(BLOCK))

    return numba.int64(data, numba.int64, numba.int64, numba.int64), generate


@intrinsic
def lowest_bit(typing: Any, bits: Any) -> tuple[Any, Callable[..., Any]]:
    return numba.int64(numba.int64), lambda _, builder, __, given: builder.cttz(given[0], ir.IntType(1)(0))


@intrinsic
def prefetch(typing: Any, table: Any, row: Any) -> tuple[Any, Callable[..., Any]]:
    """Start loading a row of a two-dimensional array, without waiting for it."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        array, flag = context.make_array(signature.args[0])(context, builder, arguments[0]), ir.IntType(32)
        start = builder.gep(array.data, [builder.mul(arguments[1], builder.extract_value(array.shape, 1))])
        start = builder.bitcast(start, ir.IntType(8).as_pointer())
        kind = ir.FunctionType(ir.VoidType(), [start.type, flag, flag, flag])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [start, flag(0), flag(3), flag(1)])

    return numba.void(table, numba.int64), generate


@inlined
def bytes_among(data: Array, position: int, ranges: Array) -> int:
    """A bit for each of the next BLOCK bytes, set if the byte is in one of the ranges."""
    bits = 0
    for row in range(len(ranges)):
        bits |= _bytes_between(data, position, ranges[row, 0], ranges[row, 1])
    return bits


@inlined
def width(lead: int) -> int:
    """The bytes in the character that starts with this one."""
    return 1 + (lead >= 0xC0) + (lead >= 0xE0) + (lead >= 0xF0)


@inlined
def code_point(data: Array, position: int) -> int:
    value = int(np.int64(data[position]))
    size = width(value)
    if size > 1:
        value &= 0x7F >> size
        for index in range(position + 1, position + size):
            value = value << 6 | data[index] & 0x3F
    return min(value, CODE_POINTS - 1)


# A trie is a hash table of edges. A slot holds its parent and byte in the low 36 bits, and above them the
# value of the string that ends there. Node n is slot n - 2, and node 1 is the root.
ROOT = 1


@inlined
def _slot(trie: Array, edge: int) -> int:
    slot = (edge * 0x2545F4914F6CDD1D >> 32) & (len(trie) - 1)
    while trie[slot] != 0 and trie[slot] & 0xFFFFFFFFF != edge:
        slot = (slot + 1) & (len(trie) - 1)
    return slot


@inlined
def child(trie: Array, node: int, byte: int) -> int:
    """The node after this byte, or 0."""
    slot = _slot(trie, node << 8 | byte)
    return slot + 2 if trie[slot] != 0 else 0


@inlined
def value_at(trie: Array, node: int) -> int:
    """The value of the string that ends at a node, or -1."""
    return (trie[node - 2] >> 36) - 1


@loop
def _insert(trie: Array, data: Array, offsets: Array, values: Array) -> None:
    for index in range(len(values)):
        node = ROOT
        for position in range(offsets[index], offsets[index + 1]):
            edge = node << 8 | data[position]
            slot = _slot(trie, edge)
            trie[slot] |= edge
            node = slot + 2
        if node != ROOT:
            trie[node - 2] = trie[node - 2] & 0xFFFFFFFFF | (values[index] + 1) << 36


def trie_of(values: dict[str, int]) -> Array:
    joined = Ragged.from_bytes([string.encode() for string in values])
    trie = np.zeros(2 << (len(joined.values) * 3 // 5).bit_length(), np.int64)
    _insert(trie, joined.values, joined.offsets, np.fromiter(values.values(), np.int64, len(values)))
    return trie


@inlined
def matches_at(trie: Array, data: Array, position: int, end: int) -> int:
    """The values of all the strings that start at a position, as bits joined by `or`."""
    node, found = ROOT, 0
    while position < end:
        node = child(trie, node, data[position])
        if node == 0:
            break
        found |= max(value_at(trie, node), 0)
        position += 1
    return found
