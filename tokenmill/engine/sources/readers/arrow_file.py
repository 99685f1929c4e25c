"""Reading Arrow's streams and files, mapped into memory where that is possible."""

import io
import mmap
from collections.abc import Iterator
from typing import Any, BinaryIO

import pyarrow as pa

from tokenmill.engine.sources.problems import Unreadable
from tokenmill.engine.sources.readers.columns import as_unreadable, needed, small_tables
from tokenmill.engine.sources.settings import ReadSettings

_FILE_MAGIC, _END_OF_STREAM = b"ARROW1", bytes(4)


def tables(file: BinaryIO, settings: ReadSettings) -> Iterator[pa.RecordBatch]:
    is_stream = file.read(len(_FILE_MAGIC)) != _FILE_MAGIC
    size = file.seek(0, io.SEEK_END)
    file.seek(max(0, size - len(_END_OF_STREAM)))
    # Arrow takes a stream that stops between two batches for complete.
    if is_stream and file.read() != _END_OF_STREAM:
        raise Unreadable("it is cut short, or not Arrow. Fetch it again, or unpack it if it is compressed")
    file.seek(0)
    # A batch may be gigabytes long. Mapped, only the part that is being read takes memory.
    mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if isinstance(file, io.FileIO) else None
    source = pa.BufferReader(pa.py_buffer(mapped)) if mapped else file
    with as_unreadable("Arrow"):
        schema, batches = _open(source)
        columns = needed(schema, settings)
        for batch in batches:
            batch.validate()
            for table in small_tables(batch.select(columns)):
                _check_offsets(table)
                yield table
                if mapped:
                    mapped.madvise(mmap.MADV_DONTNEED)


def _open(source: Any) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
    is_file = source.read(len(_FILE_MAGIC)) == _FILE_MAGIC
    source.seek(0)
    reader = pa.ipc.open_file(source) if is_file else pa.ipc.open_stream(source)
    return reader.schema, map(reader.get_batch, range(reader.num_record_batches)) if is_file else iter(reader)


def count_rows(path: str) -> int:
    with pa.memory_map(path) as source, as_unreadable("Arrow"):
        return sum(map(len, _open(source)[1]))


def _check_offsets(table: pa.RecordBatch) -> None:
    """Damaged offsets would crash the worker. Invalid text is left for the row that holds it."""
    for column in table.columns:
        if column.type in (pa.string(), pa.large_string()):
            column.view(pa.binary() if column.type == pa.string() else pa.large_binary()).validate(full=True)
