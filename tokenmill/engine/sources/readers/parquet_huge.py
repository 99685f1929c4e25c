"""Reads Parquet text columns whose pages are too large for Arrow, which holds a page up to three times.

Most writers look at a page's size only every thousand rows, so a table of books has pages of a gigabyte.
Here each is inflated into a temporary file, and its values are read from there one by one.
"""

import mmap
import os
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import islice
from typing import IO, Any, BinaryIO

import numpy as np
import pyarrow as pa

from tokenmill.engine.core.arrays import Array, kernel
from tokenmill.engine.sources.problems import MAX_RECORD
from tokenmill.engine.sources.readers.parquet_pages import CachedFile, Page, pages_of, read_varint
from tokenmill.engine.sources.readers.streams import BLOCK_SIZE, chunks_of

MAX_PAGE = 128 << 20
_BINARY_TYPES = {
    pa.string(): pa.binary(),
    pa.binary(): pa.binary(),
    pa.large_string(): pa.large_binary(),
    pa.large_binary(): pa.large_binary(),
}
_CODECS = {"UNCOMPRESSED", "SNAPPY", "GZIP", "ZSTD", "BROTLI"}
_ENCODINGS = {"PLAIN", "PLAIN_DICTIONARY", "RLE_DICTIONARY", "RLE", "BIT_PACKED"}
_PLAIN = 0
_SNAPPY_STEP = 16 << 20


def applies(file: BinaryIO, schema: pa.Schema, chunks: list[Any]) -> bool:
    """Whether a row group has a huge page, and only columns that this module can read."""
    large = [chunk for chunk in chunks if chunk.total_uncompressed_size > MAX_PAGE]
    # In a remote file, each further header would cost a request.
    looks = 1 if isinstance(file, CachedFile) else None
    return (
        bool(large)
        and all(field.type in _BINARY_TYPES for field in schema)
        and all(map(_is_supported, schema, chunks))
        and any(page.size > MAX_PAGE for chunk in large for page in islice(pages_of(file, chunk), looks))
    )


def _is_supported(field: pa.Field, chunk: Any) -> bool:
    # Writers list BIT_PACKED for levels that a column lacks. Only the oldest used it, in place of RLE.
    old_levels = field.nullable and "BIT_PACKED" in chunk.encodings and "RLE" not in chunk.encodings
    return chunk.compression in _CODECS and _ENCODINGS.issuperset(chunk.encodings) and not old_levels


def tables(file: BinaryIO, schema: pa.Schema, chunks: list[Any], rows: int) -> Iterator[pa.RecordBatch]:
    columns = [_values(file, chunk, field.nullable) for field, chunk in zip(schema, chunks, strict=True)]
    held: list[list[bytes | None]] = [[] for _ in columns]
    size = 0
    for number in range(1, rows + 1):
        for values, column in zip(held, columns, strict=True):
            try:
                values.append(next(column))
            except (StopIteration, IndexError, ValueError) as error:
                raise pa.ArrowInvalid(f"a page cannot be decoded: {error}") from None
            size += len(values[-1] or b"") + 64
        if size >= BLOCK_SIZE or number == rows:
            pairs = zip(held, schema.types, strict=True)
            arrays = [pa.array(values, _BINARY_TYPES[kind]).view(kind) for values, kind in pairs]
            held, size = [[] for _ in columns], 0
            yield pa.record_batch(arrays, schema=schema)


def _values(file: BinaryIO, chunk: Any, nullable: bool) -> Iterator[bytes | None]:
    with ExitStack() as stack:
        stored, data, dictionary = (stack.enter_context(tempfile.TemporaryFile()) for _ in range(3))
        entries: list[int] = []
        for page in pages_of(file, chunk):
            if page.is_dictionary:
                _inflate(file, page, chunk.compression, stored, dictionary)
                entries = [0]
                for _ in range(page.count):
                    entries.append(dictionary.seek(_read_length(dictionary), os.SEEK_CUR))
                continue
            if not (page.uses_dictionary or page.encoding == _PLAIN) or page.count > chunk.num_values:
                raise ValueError("its header contradicts the footer")
            _inflate(file, page, chunk.compression, stored, data)
            present = _present(data, page, nullable)
            indices = _read_runs(data, data.read(1)[0]) if page.uses_dictionary and any(present) else None
            for is_present in present:
                if is_present and indices:
                    dictionary.seek(entries[next(indices)])
                yield _read_value(dictionary if indices else data) if is_present else None


def _present(data: IO[bytes], page: Page, nullable: bool) -> list[int]:
    """Read the definition levels, which in a flat column say whether each row has a value."""
    if not nullable:
        data.seek(page.levels_size or 0)
        return [1] * page.count
    end = 4 + _read_length(data) if page.levels_size is None else page.levels_size
    present = list(islice(_read_runs(data, 1), page.count))
    data.seek(end)
    return present


def _read_length(data: IO[bytes]) -> int:
    return int.from_bytes(_read_exactly(data, 4), "little")


def _read_value(data: IO[bytes]) -> bytes:
    """One past the limit is cut short, and is still long enough to be refused."""
    length = _read_length(data)
    value = _read_exactly(data, min(length, MAX_RECORD + 1))
    data.seek(length - len(value), os.SEEK_CUR)
    return value


def _read_exactly(data: IO[bytes], size: int) -> bytes:
    if len(content := data.read(size)) < size:
        raise ValueError("it ends early")
    return content


def _read_runs(data: IO[bytes], width: int) -> Iterator[int]:
    """Parquet's hybrid of repeated and bit-packed numbers. It has no end of its own."""
    while True:
        count, is_packed = divmod(read_varint(data), 2)
        if is_packed:
            for _ in range(count):
                eight = int.from_bytes(data.read(width), "little")
                yield from (eight >> (index * width) & ((1 << width) - 1) for index in range(8))
        else:
            value = int.from_bytes(_read_exactly(data, (width + 7) // 8), "little")
            yield from (value for _ in range(count))


def _inflate(file: BinaryIO, page: Page, compression: str, stored: IO[bytes], out: IO[bytes]) -> None:
    """Replace the content of `out` with the page's, and rewind it."""
    for scratch in (stored, out):
        scratch.seek(0)
        scratch.truncate()
    file.seek(page.start)
    # A page of version 2 starts with its levels, which are never compressed.
    out.write(levels := file.read(page.levels_size or 0))
    is_raw = compression == "UNCOMPRESSED" or not page.is_compressed or len(levels) == page.size
    checksum = zlib.crc32(levels)
    for block in chunks_of(file, length=page.stored_size - len(levels)):
        checksum = zlib.crc32(block, checksum)
        (out if is_raw else stored).write(block)
    if page.checksum is not None and checksum != page.checksum % (1 << 32):
        raise ValueError("its checksum is wrong")
    stored.seek(0)
    if not is_raw and compression == "SNAPPY":
        _inflate_snappy(stored, out, len(levels), page.size)
    elif not is_raw:
        source = open(stored.fileno(), "rb", buffering=0, closefd=False)  # noqa: SIM115 - Arrow closes it
        source.seek(0)
        with pa.CompressedInputStream(source, compression.lower()) as stream:
            out.writelines(chunks_of(stream, length=page.size))
    if out.seek(0, os.SEEK_END) != page.size:
        raise ValueError("its size is wrong")
    out.seek(0)


def _inflate_snappy(stored: IO[bytes], out: IO[bytes], start: int, size: int) -> None:
    """No library inflates raw Snappy in steps. Both files are mapped, and their pages let go after each step."""
    if read_varint(stored) != size - start:
        raise ValueError("its size is wrong")
    # Written out, so that a full disk is an error here and not a signal later.
    out.writelines(bytes(min(BLOCK_SIZE, size - at)) for at in range(start, size, BLOCK_SIZE))
    out.flush()
    maps = [mmap.mmap(scratch.fileno(), 0) for scratch in (stored, out)]
    source, target = (np.frombuffer(mapped, np.uint8) for mapped in maps)
    read, written = stored.tell(), start
    while written < size:
        read, written = _snappy(source, target, read, written, min(written + _SNAPPY_STEP, size))
        if read < 0:
            raise ValueError("it is not valid Snappy")
        for mapped in maps:
            mapped.madvise(mmap.MADV_DONTNEED)


@kernel
def _snappy(source: Array, target: Array, read: int, written: int, stop: int) -> tuple[int, int]:
    """Decode elements until `stop` is reached. Returns the new positions, or -1 for damaged data."""
    while written < stop:
        if read >= len(source):
            return -1, -1
        tag: Any = np.int64(source[read])
        kind, length = tag & 3, (tag >> 2) + 1
        extra = max(0, length - 60) if kind == 0 else 1 << (kind - 1)
        if read + 1 + extra > len(source):
            return -1, -1
        number: Any = 0
        for index in range(extra):
            number |= np.int64(source[read + 1 + index]) << 8 * index
        read += 1 + extra
        if kind == 0:  # A literal, whose length follows if it is long.
            length = number + 1 if extra else length
            origin, start = source, read
            read += length
        else:  # A copy of earlier output, which it may overlap.
            if kind == 1:
                length, number = (tag >> 2 & 7) + 4, number | tag >> 5 << 8
            origin, start = target, written - number if number else -1
        if start < 0 or read > len(source) or written + length > len(target):
            return -1, -1
        for index in range(length):
            target[written + index] = origin[start + index]
        written += length
    return read, written
