"""Parquet, which can be entered at any row group."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from tokenmill.engine.core.files import checksum_range, key_of
from tokenmill.engine.sources.model import Piece
from tokenmill.engine.sources.readers.base import OpenFile
from tokenmill.engine.sources.readers.table_reader import TableReader

if TYPE_CHECKING:
    from tokenmill.engine.sources.readers.parquet_file import ParquetFile


def _open(file: OpenFile) -> "ParquetFile":
    from tokenmill.engine.sources.readers.parquet_file import ParquetFile

    return ParquetFile(file.streams[0], file.settings)


class ParquetInputReader(TableReader):
    suffixes = (".parquet", ".parq", ".pq")

    def tables(self, file: OpenFile, groups: range | None = None) -> Iterator[Any]:
        parquet = _open(file)
        return parquet.read(range(parquet.groups) if groups is None else groups)

    def row_groups(self, file: OpenFile) -> list[tuple[int, int]]:
        parquet = _open(file)
        return [(parquet.size(group), parquet.rows(group)) for group in range(parquet.groups)]

    def piece_hash(self, file: OpenFile, piece: Piece) -> str:
        chunks = _open(file).stored(piece.start, piece.stop or 0)
        return key_of([(checksum_range(file.sides[0].path, start, size), facts) for start, size, facts in chunks])

    def bytes_read(self, file: OpenFile, records: int) -> float:
        return file.sides[0].size * records / _open(file).file.metadata.num_rows


READER = ParquetInputReader()
