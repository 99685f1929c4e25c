"""The shapes that a file may have. Each is a module, found by `File.format`.

A reader of text has `blocks`, which regroups a whole file's text so that no record spans two blocks, and `parse`,
which reads any run of those blocks. A reader of tables has `tables`, and columns.py does the rest.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from importlib import import_module
from typing import TYPE_CHECKING, Any, BinaryIO, Protocol, cast

from tokenmill.engine.core.arrays import Array
from tokenmill.engine.sources.model import Reject
from tokenmill.engine.sources.problems import excerpt
from tokenmill.engine.sources.settings import Settings

if TYPE_CHECKING:
    import pyarrow as pa

TABLES = ("parquet", "arrow")
HEADED = ("csv", "tsv")
"""Their first block is a header, which every later run of blocks needs before it."""


@dataclass
class Batch:
    """Consecutive records of one file."""

    columns: list[list[Any]]
    lines: Array | list[int]
    last_line: int
    size: int
    rejects: list[Reject] = field(default_factory=list)

    @classmethod
    def empty(cls, width: int, last_line: int, size: int) -> "Batch":
        return cls([[] for _ in range(width)], [], last_line, size)

    def add(self, line: int, values: Iterable[Any]) -> None:
        assert isinstance(self.lines, list)
        self.lines.append(line)
        for column, value in zip(self.columns, values, strict=True):
            column.append(value)

    def reject(self, line: int, problem: object, record: bytes | str) -> None:
        self.rejects.append(Reject(0, line, str(problem), excerpt(record)))


class TextReader(Protocol):
    def blocks(self, chunks: Iterator[bytes], settings: Settings) -> Iterator[bytes]: ...

    def parse(self, blocks: Iterator[bytes], settings: Settings) -> Iterator[Batch]: ...


class TableReader(Protocol):
    def tables(self, file: BinaryIO, settings: Settings, start: int, stop: int | None) -> Iterator["pa.RecordBatch"]:
        """The columns that the settings need, about a megabyte at a time."""


def text_reader(format: str) -> TextReader:
    return cast(TextReader, import_module(f"{__name__}.{format}"))


def table_reader(format: str) -> TableReader:
    return cast(TableReader, import_module(f"{__name__}.{format}"))
