"""Arrow's stream format, which `save_to_disk` writes, and its file format, also known as Feather."""

from collections.abc import Iterator
from typing import Any

from tokenmill.engine.sources.readers.base import OpenFile
from tokenmill.engine.sources.readers.table_reader import TableReader


class ArrowInputReader(TableReader):
    suffixes = (".arrow", ".arrows", ".feather", ".ipc")
    is_mapped = True

    def tables(self, file: OpenFile, groups: range | None = None) -> Iterator[Any]:
        from tokenmill.engine.sources.readers import arrow_file

        return arrow_file.tables(file.streams[0], file.settings)

    def bytes_read(self, file: OpenFile, records: int) -> float:
        from tokenmill.engine.sources.readers import arrow_file

        side = file.sides[0]
        return file.streams[0].tell() if side.is_remote else side.size * records / arrow_file.count_rows(side.path)


READER = ArrowInputReader()
