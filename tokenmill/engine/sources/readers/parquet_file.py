"""Parquet, page by page, so that a huge row group needs no more memory than a small one."""

import io
from collections.abc import Iterator
from typing import Any, BinaryIO, cast

import pyarrow as pa
import pyarrow.parquet as pq

from tokenmill.engine.sources.problems import MAX_RECORD, TOO_LARGE, Unreadable
from tokenmill.engine.sources.readers import parquet_huge
from tokenmill.engine.sources.readers.columns import MAX_ROWS, as_unreadable, decoded_size, needed, small_tables
from tokenmill.engine.sources.readers.parquet_pages import CachedFile, ColumnBound, chunk_start
from tokenmill.engine.sources.readers.streams import BLOCK_SIZE
from tokenmill.engine.sources.settings import ReadSettings

_ROW_OVERHEAD = 16
_MAX_ROWS_OF_LISTS = 16


class ParquetFile:
    def __init__(self, file: BinaryIO, settings: ReadSettings) -> None:
        self._stream = file = (
            file if isinstance(file, io.FileIO | io.BufferedIOBase) else cast(BinaryIO, CachedFile(file))
        )
        with as_unreadable("Parquet"):
            self.file = pq.ParquetFile(file, buffer_size=BLOCK_SIZE, pre_buffer=False, page_checksum_verification=True)
            self.columns = needed(self.file.schema_arrow, settings)
        self._schema = pa.schema([field for field in self.file.schema_arrow if field.name in self.columns])
        self._has_dictionaries = any("dictionary<" in str(field) for field in self._schema)
        self.groups: int = self.file.num_row_groups
        self._leaves = [at for at, path in enumerate(self.file.reader.column_paths) if path[0] in self.columns]

    def rows(self, group: int) -> int:
        return self.file.metadata.row_group(group).num_rows

    def chunks(self, group: int) -> list[Any]:
        """The metadata of a row group's needed columns."""
        return list(map(self.file.metadata.row_group(group).column, self._leaves))

    def size(self, group: int) -> int:
        """About how many bytes a row group gives. Repeated texts, which it stores once, count by their rows."""
        return sum(chunk.total_uncompressed_size for chunk in self.chunks(group)) + _ROW_OVERHEAD * self.rows(group)

    def stored(self, start: int, stop: int) -> Iterator[tuple[int, int, object]]:
        """The start and size in the file of each needed chunk of some row groups, and how to decode it."""
        schema = self.file.schema_arrow
        fields = [str(schema.field(name)) for name in self.columns]
        for group in range(start, stop):
            for chunk in self.chunks(group):
                yield chunk_start(chunk), chunk.total_compressed_size, (fields, chunk.compression, self.rows(group))

    def read(self, groups: range) -> Iterator[pa.RecordBatch]:
        passed = 0
        for group in groups:
            if self.size(group) > 2 * MAX_RECORD * self.rows(group) * len(self._leaves) > 0:
                raise Unreadable(f"{TOO_LARGE}. Split it, or remove it", passed + 1)
            passed += self.rows(group)
            with as_unreadable("Parquet"):
                if parquet_huge.applies(self._stream, self._schema, self.chunks(group)):
                    batches = parquet_huge.tables(self._stream, self._schema, self.chunks(group), self.rows(group))
                elif self._has_dictionaries:
                    batches = self._batches(group)  # Joining them could overflow their indices.
                else:
                    batches = _joined(self._batches(group))
                for table in batches:
                    yield from small_tables(table)

    def _batches(self, group: int) -> Iterator[pa.RecordBatch]:
        """About a megabyte each, going by the rows before, and never far more, going by the pages ahead."""
        bounds, max_rows = [], MAX_ROWS
        for leaf, chunk in zip(self._leaves, self.chunks(group), strict=True):
            if chunk.physical_type == "BYTE_ARRAY":
                bound = ColumnBound(self._stream, chunk)
                if not self.file.schema.column(leaf).max_repetition_level:
                    bounds.append(bound)
                elif bound.fitting(chunk.num_values) < chunk.num_values:
                    max_rows = _MAX_ROWS_OF_LISTS  # Page headers do not say how the values of lists fall into rows.

        def allowed(rows: int) -> int:
            for bound in bounds:
                rows = bound.fitting(rows)
            return max(1, min(rows, max_rows))

        first = min(BLOCK_SIZE * self.rows(group) // max(1, self.size(group)), 256) if max_rows == MAX_ROWS else 1
        for table in self.file.reader.iter_batches(allowed(max(1, first)), [group], self._leaves, use_threads=False):
            for bound in bounds:
                bound.advance(len(table))
            size = decoded_size(table) if self._has_dictionaries else table.get_total_buffer_size()
            fitting = BLOCK_SIZE * len(table) // max(1, size)
            self.file.reader.set_batch_size(allowed(max(1, min(fitting, 4 * len(table), max_rows))))
            yield table


def _joined(tables: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Small batches are joined, since each costs the later steps as much as a hundred short rows."""
    held: list[pa.RecordBatch] = []
    size = 0
    for table in tables:
        more = table.get_total_buffer_size()
        if held and size + more > BLOCK_SIZE // 2:
            yield pa.concat_batches(held) if len(held) > 1 else held[0]
            held, size = [], 0
        held.append(table)
        size += more
    if held:
        yield pa.concat_batches(held) if len(held) > 1 else held[0]
