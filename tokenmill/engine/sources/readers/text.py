"""Plain text: one document for the file, for each line, or for each block between blank lines."""

import re
from collections import deque
from collections.abc import Iterator

import msgspec
import numpy as np

from tokenmill.engine.sources.model import File
from tokenmill.engine.sources.problems import MAX_RECORD, TOO_LARGE, Unreadable, not_decodable
from tokenmill.engine.sources.readers import pairs
from tokenmill.engine.sources.readers.base import Parsed
from tokenmill.engine.sources.readers.streams import (
    OVERLONG,
    foreign_content,
    peek,
    split_lines,
    whole_lines,
    whole_records,
)
from tokenmill.engine.sources.readers.text_reader import TextReader
from tokenmill.engine.sources.settings import ReadSettings

PLAIN_TEXT = "text"
"""The format of a file whose name shows no other."""

_BLANK_LINE = re.compile(rb"\n[ \t\r\f\v]*+(?=\n)")
_BLOCK = re.compile(rb"(?:[ \t\r\f\v]*+\n)*+((?:[ \t\r\f\v]*+[^\n]++\n)*+)")
_LIKE_JSON = "it looks like JSON. Say what it is, with --input-format jsonl, json or text"
_OTHER_UNITS = "If the file holds many documents, pass --text-unit line or --text-unit block"


def _unless_json_lines(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """The chunks again, unless their first line is a JSON object."""
    head, chunks = peek(chunks)
    line, ended, _ = head.lstrip().partition(b"\n")
    if not re.match(rb'\{\s*"', line):
        return chunks
    try:
        msgspec.json.decode(line, type=msgspec.Raw)
    except (ValueError, RecursionError):
        if ended:  # Otherwise only the start of a long line was seen.
            return chunks
    raise Unreadable(_LIKE_JSON)


def _looks_like_json(head: bytes, field: str) -> bool:
    key = re.escape(field.partition(".")[0].encode())
    return bool(re.match(rb'\s*+\[?\s*+\{\s*+"', head) and re.search(rb'(?i)"%b"\s*:' % key, head))


def _after_last_blank_line(data: bytes) -> int:
    last = deque(_BLANK_LINE.finditer(data, max(0, data.rfind(b"\n\n"))), maxlen=1)
    return last[0].end() + 1 if last else 0


def _with_lf(block: bytes) -> bytes:
    return block.replace(b"\r\n", b"\n") if b"\r" in block else block


def _add(batch: Parsed, line: int, document: bytes, settings: ReadSettings) -> None:
    try:
        batch.add(line, [document.decode()])
    except UnicodeDecodeError as error:
        if document.rstrip() == OVERLONG.rstrip():
            batch.reject(line, f"{TOO_LARGE}. {_OTHER_UNITS}" if settings.text_unit == "file" else TOO_LARGE, b"")
        else:
            start = document.rfind(b"\n", 0, error.start) + 1
            batch.reject(line + document.count(b"\n", 0, start), not_decodable(settings.encoding), document[start:])


def _whole(block: bytes, passed: int, settings: ReadSettings) -> Parsed:
    batch = Parsed.empty(1, 1, len(block))
    if problem := foreign_content(block):
        batch.reject(1, problem, block)
    else:
        _add(batch, 1, _with_lf(block), settings)
    return batch


def _lines(block: bytes, passed: int, settings: ReadSettings) -> Parsed:
    block = _with_lf(block)
    try:
        texts = list(map(bytes.decode, split_lines(block)))
    except UnicodeDecodeError:
        batch = Parsed.empty(1, passed + block.count(b"\n"), len(block))
        for number, line in enumerate(split_lines(block), passed + 1):
            _add(batch, number, line, settings)
        return batch
    return Parsed([texts], np.arange(passed + 1, passed + len(texts) + 1), passed + len(texts), len(block))


def _paragraphs(block: bytes, passed: int, settings: ReadSettings) -> Parsed:
    block = _with_lf(block)
    batch, position = Parsed.empty(1, passed, len(block)), 0
    for match in _BLOCK.finditer(block):
        start, end = match.span(1)
        batch.last_line += block.count(b"\n", position, start)
        position = start
        if end > start:
            _add(batch, batch.last_line + 1, block[start : end - 1], settings)
    batch.last_line += block.count(b"\n", position)
    return batch


class PlainTextReader(TextReader):
    suffixes = (".txt", ".text")
    options = ("encoding", "text_unit", "declared")
    has_fields = has_nesting = False
    has_short_records = True

    def is_one_document(self, settings: ReadSettings) -> bool:
        return settings.text_unit == "file"

    def is_line_based(self, settings: ReadSettings) -> bool:
        return settings.text_unit == "line"

    def is_unfinished(self, block: bytes, settings: ReadSettings) -> bool:
        return bool(block[:-1].rpartition(b"\n")[2].strip())

    def checked(self, chunks: Iterator[bytes], file: File, settings: ReadSettings) -> Iterator[bytes]:
        chunks = super().checked(chunks, file, settings)
        return _unless_json_lines(chunks) if file.guessed else chunks

    def blocks(self, chunks: Iterator[bytes], settings: ReadSettings) -> Iterator[bytes]:
        head, chunks = peek(chunks)
        if not settings.declared and _looks_like_json(head, settings.fields[0]):
            raise Unreadable(_LIKE_JSON)
        if settings.text_unit == "file":
            head, _ = peek(chunks, MAX_RECORD + 1)
            return iter([head if len(head) <= MAX_RECORD else OVERLONG])
        if b"\r" in head.rstrip(b"\r") and b"\n" not in head:
            raise Unreadable("its lines end in a carriage return alone. Save it with LF or CRLF line ends")
        if settings.text_unit == "line":
            return whole_lines(chunks)
        return whole_records(whole_lines(chunks), _after_last_blank_line, "If each line is one, pass --text-unit line")

    def parse(self, blocks: Iterator[bytes], settings: ReadSettings) -> Iterator[Parsed]:
        parse_block = {"file": _whole, "line": _lines, "block": _paragraphs}[settings.text_unit]
        passed = 0
        for block in blocks:
            batch = parse_block(block, passed, settings)
            passed = batch.last_line
            del block  # It may be one huge record, whose tokens need the room.
            yield batch

    def parse_pairs(self, blocks: Iterator[tuple[bytes, ...]], settings: ReadSettings) -> Iterator[Parsed]:
        passed = 0
        for sides in blocks:
            batch = pairs.paired(*(_lines(block, passed, settings) for block in sides))
            passed = batch.last_line
            yield batch


READER = PlainTextReader()
