"""What CSV and TSV share. Every cell is text, and rows are never merged on a guess."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import chain
from typing import Any

import numpy as np

from tokenmill.engine.sources.model import Piece
from tokenmill.engine.sources.problems import MAX_RECORD, TOO_LARGE, BadRecord, Unreadable, missing_field, not_decodable
from tokenmill.engine.sources.readers.base import OpenFile, Parsed
from tokenmill.engine.sources.readers.fields import choices
from tokenmill.engine.sources.readers.streams import (
    BLOCK_SIZE,
    OVERLONG,
    chunks_of,
    count_lines,
    peek,
    whole_lines,
    whole_records,
)
from tokenmill.engine.sources.readers.text_reader import TextReader
from tokenmill.engine.sources.settings import ReadSettings

_DELIMITERS = ",;\t|"
_PREAMBLE = rb"(?:sep=.\r?\n|[ \t\r,;]*+\n)*+"
_NEEDLESS_QUOTES = re.compile(r'"(?<![^\t\n]")[^"\t\r\n]++"(?![^\t\r\n])')
_LONG_BLOCK = 4 * BLOCK_SIZE
_LINE = re.compile(r"[^\n]*+\n|[^\n]++")
_SAY_WHICH = "Pass --quoting none if quote marks are part of the text, or --quoting csv if they enclose cells"


@dataclass(frozen=True)
class _Layout:
    delimiter: str
    """With the space that follows it, in a file that was typed that way."""
    header: bytes
    width: int
    wanted: list[int]


@cache
def _record(delimiter: str, quoted: bool) -> bytes:
    """A pattern for one record, which ends where the csv module's would."""
    mark = re.escape(delimiter[0].encode())
    cell = rb'(?:"(?:[^"]++|"")*+"[^%b\n]*+|(?!")[^%b\n]*+)' % (mark, mark)
    cell = b" *+" * (len(delimiter) > 1) + cell
    return rb"(?:%b(?:%b%b)*+\n)" % (cell, mark, cell) if quoted else rb"(?:[^\n]*+\n)"


def _rows(text: str, delimiter: str, settings: ReadSettings) -> Any:
    csv.field_size_limit(2 * MAX_RECORD)
    quoting: Any = csv.QUOTE_NONE if settings.quoting == "none" else csv.QUOTE_MINIMAL
    # StringIO is quicker, but holds four bytes for each character.
    long = len(text) > _LONG_BLOCK
    lines = (match[0] for match in _LINE.finditer(text)) if long else io.StringIO(text, newline="\n")
    spaced = len(delimiter) > 1
    return csv.reader(lines, delimiter=delimiter[0], skipinitialspace=spaced, quoting=quoting, strict=True)


def _layout(block: bytes, usual: str, settings: ReadSettings) -> _Layout:
    """Spreadsheets in much of the world write semicolons: the delimiter is the one that yields the fields."""
    seen: list[str] = []
    for delimiter in [usual] if settings.column_names else dict.fromkeys(usual + _DELIMITERS):
        header, names = b"", list(settings.column_names or ())
        if not names and (match := re.match(b"%b(%b)" % (_PREAMBLE, _record(delimiter, True)), block)):
            try:
                names = [name.strip() for name in next(_rows(match[1].decode(errors="replace"), delimiter, settings))]
            except csv.Error:
                continue
            header = match[0]
            if delimiter != "\t" and 0 < header.count(delimiter.encode()) == header.count(f"{delimiter} ".encode()):
                delimiter += " "
                names = [name.strip('"') for name in names]
        wanted = [_column(field, names) for field in settings.fields]
        if None not in wanted:
            return _Layout(delimiter, header, len(names), [index for index in wanted if index is not None])
        seen = max(seen, names, key=len)
    if not seen:
        raise Unreadable("its first row is not a header. Check its quote marks")
    field = next(field for field in settings.fields if _column(field, seen) is None)
    raise Unreadable(f"{missing_field(field, seen)}. The first row must be the header, or else pass --column-names")


def _column(field: str, names: list[str]) -> int | None:
    name = next((key for key, left in choices(field) if not left and key in names), None)
    if name and names.count(name) > 1:
        raise Unreadable(f"it has {names.count(name)} columns named {name!r}. Rename all but one")
    return names.index(name) if name else None


class _Block:
    def __init__(self, block: bytes, layout: _Layout, settings: ReadSettings, passed: int) -> None:
        self.layout, self.settings, self.passed = layout, settings, passed
        self.batch = Parsed.empty(settings.width, passed + count_lines(block), len(block))
        self.block, self.decodable = block, True
        try:
            self.text = block.decode()
        except UnicodeDecodeError:
            self.text, self.decodable = block.decode(errors="surrogateescape"), False
        self.as_bytes = self.decodable and len(block) > _LONG_BLOCK and not block.isascii()
        """Whether `text` has a character for each byte. One emoji would make every copy four times as large."""
        if self.as_bytes:
            self.text = block.decode("latin-1")
        self.in_doubt = layout.delimiter == "\t" and settings.quoting is None and '"' in self.text
        """Some writers of TSV quote cells, and others do not."""
        self._lines: list[bytes] = []

    def lines(self, first: int, last: int) -> list[bytes]:
        self._lines = self._lines or self.block.split(b"\n")
        return self._lines[first - self.passed - 1 : last - self.passed]

    def parse(self) -> Parsed:
        # A writer that quotes every text quotes the header too.
        if self.in_doubt and b'"' not in self.layout.header and (match := _NEEDLESS_QUOTES.search(self.text)):
            line = self.passed + self.text.count("\n", 0, match.start()) + 1
            raise Unreadable(f"a cell is in quote marks that it does not need. {_SAY_WHICH}", line)
        rows, last = _rows(self.text, self.layout.delimiter, self.settings), self.passed
        while last < self.batch.last_line:
            first, problem = last + 1, None
            try:
                row = next(rows)
            except csv.Error as error:
                row, problem = [], str(error)
            last = self.passed + rows.line_num
            try:
                self._add(row, problem, first, last)
            except BadRecord as bad:
                self.batch.reject(first, bad, self.lines(first, first)[0])
        if self.as_bytes:
            del rows, row, self.text
            for column in self.batch.columns:
                for index in range(len(column)):
                    column[index] = column[index].encode("latin-1")
                    column[index] = column[index].decode()
        return self.batch

    def _add(self, row: list[str], problem: str | None, first: int, last: int) -> None:
        layout = self.layout
        if problem and "new-line" in problem:
            self._fail("a cell holds a carriage return outside quote marks", first, last)
        if problem:
            if self.in_doubt:
                raise Unreadable(f"a quote mark opens a cell but does not enclose it. {_SAY_WHICH}", first)
            self._fail("a quote mark opens a cell but does not enclose it", first, last)
        if len(row) != layout.width:
            if len(row) <= 1 and not self.lines(first, first)[0].strip():
                return
            self._fail(f"the row has {len(row)} cells where the header has {layout.width}", first, last)
        if self.in_doubt and last > first:
            lines = [line for line in self.lines(first, last) if line.strip()]
            if all(line.count(b"\t") == layout.width - 1 for line in lines):
                raise Unreadable(f"a quote mark joins lines that could each be a row. {_SAY_WHICH}", first)
        cells = [row[index] for index in layout.wanted]
        if not self.decodable and any(re.search("[\udc80-\udcff]", cell) for cell in cells):
            raise BadRecord(not_decodable(self.settings.encoding))
        self.batch.add(first, cells)

    def _fail(self, problem: str, first: int, last: int) -> None:
        if last == first:
            raise BadRecord(problem)
        raise Unreadable(
            f"{problem}, and it is unclear where the row ends. Fix it, or pass --quoting none if quote marks are part "
            "of the text",
            first,
        )


class DelimitedReader(TextReader):
    options = ("encoding", "quoting", "column_names")
    has_header = has_short_records = True
    has_nesting = False

    def __init__(self, delimiter: str, suffixes: tuple[str, ...]) -> None:
        self.delimiter, self.suffixes = delimiter, suffixes

    def is_line_based(self, settings: ReadSettings) -> bool:
        return False

    def is_unfinished(self, block: bytes, settings: ReadSettings) -> bool:
        return settings.quoting != "none" and block.count(b'"') % 2 == 1

    def blocks(self, chunks: Iterator[bytes], settings: ReadSettings) -> Iterator[bytes]:
        head, chunks = peek(chunks)
        if re.match(rb'(?:"[^"]*+"|[^"\r\n])*+\r++[^\n]', head):  # As Excel's "CSV (Macintosh)" ends its lines.
            chunks = (chunk.replace(b"\r", b"\n") for chunk in chunks)
        lines, first = whole_lines(chunks), b""
        while len(first) < 1 << 16 and (block := next(lines, b"")):
            if block == OVERLONG:
                raise Unreadable(TOO_LARGE, count_lines(first) + 1)
            first += block
        if len(first) < 1 << 16 and not first.strip() and not settings.column_names:
            return
        layout = _layout(first, self.delimiter, settings)
        records = re.compile(_record(layout.delimiter, settings.quoting != "none") + b"*+")

        def last_border(data: bytes) -> int:
            return records.match(data).end() if b'"' in data else len(data)  # type: ignore[union-attr]

        yield layout.header
        # Small chunks were joined above, and go on line by line so that small shards stay possible.
        rest = first[len(layout.header) :]
        start = [rest] if len(first) > 1 << 17 else io.BytesIO(rest)
        try:
            yield from whole_records(
                chain(start, lines), last_border, "Look there for a quote mark that is never closed"
            )
        except Unreadable as error:
            error.line = error.line and error.line + count_lines(layout.header)
            raise

    def parse(self, blocks: Iterator[bytes], settings: ReadSettings) -> Iterator[Parsed]:
        if (header := next(blocks, None)) is None:
            return
        layout, passed = _layout(header, self.delimiter, settings), count_lines(header)
        for block in blocks:
            batch = _Block(block, layout, settings, passed).parse()
            passed = batch.last_line
            del block  # It may be one huge record, whose tokens need the room.
            yield batch

    def read_piece(self, file: OpenFile, piece: Piece) -> Iterator[Parsed]:
        """Every piece repeats the header, whose lines count in the first piece only."""
        blocks = self.blocks(chunks_of(file.streams[0]), file.settings)
        header = next(blocks, b"")
        repeated = count_lines(header) if piece.lines_before else 0
        try:
            for batch in self.parse(chain([header], blocks), file.settings):
                batch.lines, batch.last_line = np.asarray(batch.lines, np.int64) - repeated, batch.last_line - repeated
                for reject in batch.rejects:
                    reject.line -= repeated
                yield batch
        except Unreadable as error:
            error.line = error.line and error.line - repeated
            raise
