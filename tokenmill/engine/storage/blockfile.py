"""A cache file of named arrays, checked block by block as it is read.

Layout: the arrays, one XXH3-64 for each block of them, a checked JSON footer, and the footer's length as a u64.
"""

import mmap
from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO, NoReturn

import msgspec
import numpy as np
import xxhash
from numpy.typing import DTypeLike

from tokenmill.engine.core.arrays import Array, ranges
from tokenmill.engine.core.errors import StaleStateError
from tokenmill.engine.core.files import decode_checked, encode_checked
from tokenmill.engine.storage import cache

BLOCK_SIZE = 1 << 18
_BLOCKS_PER_CHUNK = 64


class _Footer(msgspec.Struct):
    name: str
    size: int
    extents: dict[str, tuple[int, int]]
    details: msgspec.Raw


class BlockWriter:
    def __init__(self, file: BinaryIO, name: str) -> None:
        self._file = file
        self._name = name
        self._size = 0
        self._extents: dict[str, tuple[int, int]] = {}
        self._block = xxhash.xxh3_64()
        self._checksums: list[int] = []

    def append(self, name: str, *arrays: Array) -> None:
        """Start an array, or extend the latest one."""
        if name not in self._extents:
            self._write(memoryview(bytes(-self._size % 8)))
        start = self._extents.get(name, (self._size,))[0]
        for array in arrays:
            self._write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        self._extents[name] = start, self._size

    def _write(self, data: memoryview) -> None:
        self._file.write(data)
        while data:
            room = BLOCK_SIZE - self._size % BLOCK_SIZE
            head, data = data[:room], data[room:]
            self._block.update(head)
            self._size += len(head)
            if len(head) == room:
                self._checksums.append(self._block.intdigest())
                self._block.reset()

    def finish(self, details: Any = None) -> None:
        self._file.write(np.array([*self._checksums, self._block.intdigest()], "<u8").tobytes())
        footer = encode_checked(
            _Footer(self._name, self._size, self._extents, msgspec.Raw(msgspec.json.encode(details)))
        )
        self._file.write(footer.encode() + len(footer.encode()).to_bytes(8, "little"))


class BlockFile:
    """Hands out only checked bytes. A damaged file is removed, and the build starts over to make it again."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            with path.open("rb") as file:
                self._map = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            self._bytes = np.frombuffer(self._map, np.uint8)
            footer_start = len(self._bytes) - 8 - int.from_bytes(self._bytes[-8:].tobytes(), "little")
            self._footer: _Footer = decode_checked(self._bytes[footer_start:-8].tobytes().decode(), _Footer)
            self._checksums = self._bytes[self._footer.size : footer_start].view("<u8")
        except (FileNotFoundError, ValueError):
            self._discard()
        if self._footer.name != path.name or len(self._checksums) != self._footer.size // BLOCK_SIZE + 1:
            self._discard()
        self._checked = np.zeros(len(self._checksums), bool)

    def _discard(self) -> NoReturn:
        cache.discard(self.path)
        raise StaleStateError(f"{self.path} was damaged or missing")

    def details(self, kind: Any) -> Any:
        return msgspec.json.decode(self._footer.details, type=kind)

    def __contains__(self, name: str) -> bool:
        return name in self._footer.extents

    def array(self, name: str, dtype: DTypeLike, spans: tuple[Array, Array] | None = None) -> Array:
        """A read-only array. Given `spans` as starts and lengths, only those parts of it are checked."""
        start, stop = self._footer.extents[name]
        if spans is None:
            self._check(range(start // BLOCK_SIZE, stop // BLOCK_SIZE + 1))
        else:
            width = np.dtype(dtype).itemsize
            first = (start + spans[0] * width) // BLOCK_SIZE
            last = (start + (spans[0] + spans[1]) * width) // BLOCK_SIZE
            needed = np.zeros(len(self._checked), bool)
            needed[ranges(first, last - first + 1)] = True
            self._check(np.flatnonzero(needed).tolist())
        return self._bytes[start:stop].view(dtype)

    def part(self, name: str, dtype: DTypeLike, start: int, stop: int) -> Array:
        """A copy of part of an array, for which no more than that part is checked."""
        return self.array(name, dtype, (np.array([start]), np.array([stop - start])))[start:stop].copy()

    def check_all(self) -> None:
        for first in range(0, len(self._checksums), _BLOCKS_PER_CHUNK):
            self._check(range(len(self._checksums))[first : first + _BLOCKS_PER_CHUNK])
            self.release()

    def release(self) -> None:
        """Stop holding the pages read so far. Arrays over them stay valid."""
        self._map.madvise(mmap.MADV_DONTNEED)

    def _check(self, blocks: Iterable[int]) -> None:
        body = self._bytes[: self._footer.size].data
        for block in blocks:
            if not self._checked[block]:
                found = xxhash.xxh3_64_intdigest(body[block * BLOCK_SIZE : (block + 1) * BLOCK_SIZE])
                if found != int(self._checksums[block]):
                    self._discard()
                self._checked[block] = True
