"""How large a Parquet column's next rows can be once decoded, which only the headers of its pages tell.

The footer gives averages of the encoded size, and a text that a dictionary stores once may fill any number of rows.
"""

import io
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import IO, Any, BinaryIO

import numpy as np
import pyarrow as pa

from tokenmill.engine.core.arrays import Array, kernel

MAX_BATCH_BYTES = 32 << 20

_DICTIONARY_ENCODINGS, _DELTA_BYTE_ARRAY = (2, 8), 7
# Types of Thrift's compact protocol.
_TRUE, _FALSE, _INTEGERS, _BINARY, _STRUCT = 1, 2, (4, 5, 6), 8, 12
_CACHE_BLOCK, _CACHE_BLOCKS = 1 << 14, 1 << 11


def chunk_start(chunk: Any) -> int:
    return min(filter(None, [chunk.data_page_offset, chunk.dictionary_page_offset]), default=0)


@dataclass
class Page:
    start: int
    size: int
    stored_size: int
    checksum: int | None
    count: int
    encoding: int
    is_dictionary: bool = False
    levels_size: int | None = None
    """Only pages of version 2 give it in their header."""
    is_compressed: bool = True

    @property
    def uses_dictionary(self) -> bool:
        return self.encoding in _DICTIONARY_ENCODINGS


def pages_of(file: BinaryIO, chunk: Any) -> Iterator[Page]:
    """Yields with the file at each page's content. Stops at a damaged header, which is for the reader to report."""
    position = chunk_start(chunk)
    end = position + chunk.total_compressed_size
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        while position < end:
            file.seek(position)
            # The numbers are those of PageHeader's fields in parquet.thrift.
            header = _read_struct(file)
            common = file.tell(), header[2], header[3], header.get(4)
            position = file.tell() + header[3]
            if min(header[2], header[3]) < 0 or position > end:
                return
            if inner := header.get(5) or header.get(7):
                yield Page(*common, inner[1], inner[2], is_dictionary=7 in header)
            elif inner := header.get(8):
                yield Page(
                    *common, inner[1], inner[4], levels_size=inner[5] + inner[6], is_compressed=inner.get(7, True)
                )


class ColumnBound:
    """Looks ahead in a column chunk. Each value counts as a row, as it is outside lists."""

    def __init__(self, file: BinaryIO, chunk: Any) -> None:
        self._unseen = _row_sizes(file, chunk)
        self._pages: deque[tuple[int, int]] = deque()

    def fitting(self, rows: int) -> int:
        """How many of the next `rows` stay within MAX_BATCH_BYTES, give or take the pages at either end."""
        taken, room, index = 0, MAX_BATCH_BYTES, 0
        while taken < rows and (index < len(self._pages) or self._look_ahead()):
            count, row_size = self._pages[index]
            if count * row_size > room:
                return min(rows, taken + room // row_size)
            taken, room, index = taken + count, room - count * row_size, index + 1
        return rows

    def advance(self, rows: int) -> None:
        while rows > 0 and (self._pages or self._look_ahead()):
            count, row_size = self._pages.popleft()
            if count > rows:
                self._pages.appendleft((count - rows, row_size))
            rows -= count

    def _look_ahead(self) -> bool:
        if page := next(self._unseen, None):
            self._pages.append(page)
        return page is not None


def _row_sizes(file: BinaryIO, chunk: Any) -> Iterator[tuple[int, int]]:
    """For each data page, its number of values and the bytes to allow for each."""
    longest = 0
    for page in pages_of(file, chunk):
        if page.is_dictionary:
            repeats = chunk.num_values - page.count
            # Most dictionaries hold each row's text once, and need not be inflated twice to see that they fit.
            if repeats >= 0 and (repeats + 1) * page.size <= MAX_BATCH_BYTES:
                longest = page.size // max(1, chunk.num_values)
            else:
                longest = _longest_entry(file.read(page.stored_size), page.size, chunk.compression)
            continue
        if isinstance(file, CachedFile):
            file.prefetch(page.start + page.stored_size)
        if page.uses_dictionary:
            yield page.count, longest
        else:
            # With delta encoding, every value may repeat the longest.
            yield page.count, page.size if page.encoding == _DELTA_BYTE_ARRAY else page.size // max(1, page.count)


def _longest_entry(page: bytes, size: int, compression: str) -> int:
    codec = "lz4_raw" if compression == "LZ4" else compression.lower()
    try:
        data = page if codec == "uncompressed" else pa.decompress(page, size, codec, asbytes=True)
    except (pa.ArrowException, OSError, ValueError):  # Hadoop's framing of LZ4, for one.
        return size
    return min(size, _longest_prefixed(np.frombuffer(data, np.uint8)))


@kernel
def _longest_prefixed(data: Array) -> int:
    """Of values that each follow their length, a little-endian u32."""
    position = longest = 0
    while position + 4 <= len(data):
        length: Any = 0
        for index in range(4):
            length |= np.int64(data[position + index]) << 8 * index
        longest = max(longest, length)
        position += 4 + length
    return longest


def _read_struct(file: BinaryIO) -> dict[int, Any]:
    """The numbers, flags and inner structs of a Thrift struct, by field number."""
    fields: dict[int, Any] = {}
    number = 0
    while tag := file.read(1)[0]:
        step, kind = divmod(tag, 16)
        number = number + step if step else _read_signed(file)
        if kind in _INTEGERS:
            fields[number] = _read_signed(file)
        elif kind == _STRUCT:
            fields[number] = _read_struct(file)
        elif kind == _BINARY:
            file.seek(read_varint(file) % (1 << 31), io.SEEK_CUR)
        elif kind in (_TRUE, _FALSE):
            fields[number] = kind == _TRUE
        else:
            raise ValueError(kind)
    return fields


def read_varint(file: IO[bytes]) -> int:
    value = 0
    for shift in range(0, 70, 7):
        byte = file.read(1)[0]
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value
    raise ValueError("a number has no end")


def _read_signed(file: BinaryIO) -> int:
    value = read_varint(file)
    return (value >> 1) ^ -(value & 1)


class CachedFile(io.RawIOBase):
    """Keeps the latest blocks of a remote file, so that looking ahead fetches nothing twice and opens no request."""

    def __init__(self, file: BinaryIO) -> None:
        def fetch(number: int) -> bytes:
            file.seek(number * _CACHE_BLOCK)
            return file.read(_CACHE_BLOCK)

        self._position, self._size = 0, file.seek(0, io.SEEK_END)
        self._block = lru_cache(_CACHE_BLOCKS)(fetch)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def prefetch(self, stop: int) -> None:
        if stop - self._position < _CACHE_BLOCK * _CACHE_BLOCKS // 2:
            for number in range(self._position // _CACHE_BLOCK, stop // _CACHE_BLOCK + 1):
                self._block(number)

    def readinto(self, buffer: Any) -> int:
        view, count = memoryview(buffer).cast("B"), 0
        while count < len(view):
            number, start = divmod(self._position, _CACHE_BLOCK)
            if not (data := self._block(number)[start : start + len(view) - count]):
                break
            view[count : count + len(data)] = data
            count, self._position = count + len(data), self._position + len(data)
        return count
