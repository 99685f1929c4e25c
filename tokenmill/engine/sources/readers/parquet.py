"""Parquet, page by page, so that a huge row group needs no more memory than a small one."""

from collections.abc import Iterator
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from tokenmill.engine.sources.problems import MAX_RECORD, TOO_LARGE, Unreadable
from tokenmill.engine.sources.readers.columns import MOST_ROWS, as_unreadable, needed, small_tables
from tokenmill.engine.sources.settings import Settings
from tokenmill.engine.sources.streams import BLOCK_SIZE

_ROW_OVERHEAD = 16


class Table:
    def __init__(self, file: BinaryIO, settings: Settings) -> None:
        with as_unreadable("Parquet"):
            self.file = pq.ParquetFile(file, buffer_size=BLOCK_SIZE, pre_buffer=False, page_checksum_verification=True)
            self.columns = needed(self.file.schema_arrow, settings)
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
                offset = min(filter(None, [chunk.data_page_offset, chunk.dictionary_page_offset]), default=0)
                yield offset, chunk.total_compressed_size, (fields, chunk.compression, self.rows(group))

    def read(self, groups: range) -> Iterator[pa.RecordBatch]:
        passed = 0
        for group in groups:
            if self.size(group) > 2 * MAX_RECORD * self.rows(group) * len(self._leaves) > 0:
                raise Unreadable(f"{TOO_LARGE}. Split it, or remove it", passed + 1)
            passed += self.rows(group)
            rows = max(1, min(BLOCK_SIZE * self.rows(group) // max(1, self.size(group)), 256))
            with as_unreadable("Parquet"):
                for table in self.file.reader.iter_batches(rows, [group], self._leaves, use_threads=False):
                    # The sizes in the footer say little of repeated texts, so go by what the last rows came to.
                    fitting = BLOCK_SIZE * len(table) // max(1, table.nbytes)
                    self.file.reader.set_batch_size(max(1, min(fitting, 4 * len(table), MOST_ROWS)))
                    yield from small_tables(table)


def tables(file: BinaryIO, settings: Settings, start: int, stop: int | None) -> Iterator[pa.RecordBatch]:
    table = Table(file, settings)
    return table.read(range(start, table.groups if stop is None else stop))
