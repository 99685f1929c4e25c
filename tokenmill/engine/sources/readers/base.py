"""What a reader is. Most are a `TextReader` or a `TableReader`, which leave little to write."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, BinaryIO, NamedTuple

from tokenmill.engine.core.arrays import Array
from tokenmill.engine.core.files import checksum_range
from tokenmill.engine.sources.model import File, Piece, Reject
from tokenmill.engine.sources.problems import excerpt
from tokenmill.engine.sources.settings import ReadSettings


@dataclass
class Parsed:
    """Consecutive records of one file."""

    columns: list[list[Any]]
    lines: Array | list[int]
    last_line: int
    size: int
    rejects: list[Reject] = field(default_factory=list)

    @classmethod
    def empty(cls, width: int, last_line: int, size: int) -> "Parsed":
        return cls([[] for _ in range(width)], [], last_line, size)

    def add(self, line: int, values: Iterable[Any]) -> None:
        assert isinstance(self.lines, list)
        self.lines.append(line)
        for column, value in zip(self.columns, values, strict=True):
            column.append(value)

    def reject(self, line: int, problem: object, record: bytes | str) -> None:
        self.rejects.append(Reject(0, line, str(problem), excerpt(record)))


class OpenFile(NamedTuple):
    """An input file and, for a pair, its target."""

    sides: tuple[File, ...]
    streams: list[BinaryIO]
    settings: ReadSettings


class Portion(NamedTuple):
    """Whole records on their way into the spool, not yet parsed."""

    sides: tuple[Any, ...]
    last_line: int
    header: bytes = b""
    """What a piece that starts with these needs before them."""


class InputReader:
    """Its module must load no heavy library, since listing asks every reader for its suffixes."""

    suffixes: tuple[str, ...]
    options: tuple[str, ...] = ()
    """The fields of `ReadSettings` that it heeds, of those that some readers ignore."""
    unit = "line"
    """What the positions of its records count."""
    has_fields = True
    has_nesting = True
    """Its records can hold conversations."""
    has_header = False
    has_short_records = False
    can_grow = False
    """The start of a file can be read while more is appended."""
    is_mapped = False
    """It maps a file into memory, so the stream's position says nothing of its progress."""

    def read(self, file: OpenFile, block_size: int) -> Iterator[Parsed]:
        """All of a file's records."""
        raise NotImplementedError

    def read_piece(self, file: OpenFile, piece: Piece) -> Iterator[Parsed]:
        """Those of a piece: a range of the file itself, or all that `piece_writer` wrote."""
        raise NotImplementedError

    def portions(self, file: OpenFile, size: int) -> Iterator[Portion]:
        """For the spool: all of a file that cannot be entered midway, about `size` bytes at a time."""
        raise NotImplementedError

    def piece_writer(self, sinks: list[Any], first: Portion) -> AbstractContextManager[Callable[[Portion], None]]:
        raise NotImplementedError

    def is_one_document(self, settings: ReadSettings) -> bool:
        return False

    def is_line_based(self, settings: ReadSettings) -> bool:
        """Whether each line is a record, so that a plain file can be entered after any newline."""
        return False

    def row_groups(self, file: OpenFile) -> list[tuple[int, int]] | None:
        """If the file can be entered at groups of records: the decoded size and the records of each."""
        return None

    def piece_hash(self, file: OpenFile, piece: Piece) -> str:
        """Of all the bytes that decide the records of a range of the file."""
        return checksum_range(file.sides[0].path, piece.start, (piece.stop or 0) - piece.start)

    def counted_in(self, file: OpenFile) -> str:
        """`unit`, for a format in which that depends on the file's start."""
        return self.unit

    def bytes_read(self, file: OpenFile, records: int) -> float:
        """How much of the file its first records, which were just read, account for."""
        return file.streams[0].tell()

    def unfinished_end(self, file: OpenFile) -> bytes:
        """Of a growing file that ends with a newline: its last block, if a record in that is not complete."""
        return b""
