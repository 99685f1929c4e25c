"""How large a Parquet column's next rows can be once decoded, which only the headers of its pages tell.

The footer gives averages of the encoded size, and a text that a dictionary stores once may fill any number of rows.
"""

import io
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from tokenmill.engine.arrays import Array, kernel

MAX_BATCH_BYTES = 32 << 20

# Field numbers and constants of parquet.thrift.
_DECODED_SIZE, _STORED_SIZE, _DATA_PAGE, _DICTIONARY_PAGE, _DATA_PAGE_V2 = 2, 3, 5, 7, 8
_VALUES, _ENCODING, _ENCODING_V2 = 1, 2, 4
_DICTIONARY_ENCODINGS, _DELTA_BYTE_ARRAY = (2, 8), 7
# Types of Thrift's compact protocol.
_BOOLEANS, _INTEGERS, _BINARY, _STRUCT = (1, 2), (4, 5, 6), 8, 12
_CACHE_BLOCK, _CACHE_BLOCKS = 1 << 14, 1 << 11


def chunk_start(chunk: Any) -> int:
    return min(filter(None, [chunk.data_page_offset, chunk.dictionary_page_offset]), default=0)


class ColumnBound:
    """Looks ahead in a column chunk that has one value for each row."""

    def __init__(self, file: BinaryIO, chunk: Any) -> None:
        self._unseen = _pages(file, chunk)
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


def _pages(file: BinaryIO, chunk: Any) -> Iterator[tuple[int, int]]:
    """For each data page, its number of values and the bytes to allow for each."""
    position, longest = chunk_start(chunk), 0
    end = position + chunk.total_compressed_size
    with suppress(ValueError, LookupError, TypeError, RecursionError):  # Arrow's reader will name the damage.
        while position < end:
            file.seek(position)
            header = _read_struct(file)
            size, stored = header[_DECODED_SIZE], header[_STORED_SIZE]
            position = file.tell() + stored
            if min(size, stored) < 0 or position > end:
                return
            if _DICTIONARY_PAGE in header:
                repeats = chunk.num_values - header[_DICTIONARY_PAGE][_VALUES]
                # Most dictionaries hold each row's text once, and need not be inflated twice to see that they fit.
                if repeats >= 0 and (repeats + 1) * size <= MAX_BATCH_BYTES:
                    longest = size // max(1, chunk.num_values)
                else:
                    longest = _longest_entry(file.read(stored), size, chunk.compression)
            elif page := header.get(_DATA_PAGE) or header.get(_DATA_PAGE_V2):
                count, encoding = page[_VALUES], page[_ENCODING if _DATA_PAGE in header else _ENCODING_V2]
                if isinstance(file, CachedFile):
                    file.prefetch(position)
                if encoding in _DICTIONARY_ENCODINGS:
                    yield count, longest
                else:
                    # With delta encoding, every value may repeat the longest.
                    yield count, size if encoding == _DELTA_BYTE_ARRAY else size // max(1, count)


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
        length = 0
        for index in range(4):
            length |= np.int64(data[position + index]) << 8 * index
        longest = max(longest, length)
        position += 4 + length
    return longest


def _read_struct(file: BinaryIO) -> dict[int, Any]:
    """The integers and inner structs of a Thrift struct, by field number. A page header has no other that matters."""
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
            file.seek(_read_varint(file), io.SEEK_CUR)
        elif kind not in _BOOLEANS:
            raise ValueError(kind)
    return fields


def _read_varint(file: BinaryIO) -> int:
    value = 0
    for shift in range(0, 35, 7):
        byte = file.read(1)[0]
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value
    while file.read(1)[0] >= 0x80:  # Only a statistic is so large.
        pass
    return 0


def _read_signed(file: BinaryIO) -> int:
    value = _read_varint(file)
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
