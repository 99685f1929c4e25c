"""JSON Lines. A clean block is decoded in one call; any other, line by line."""

import codecs
import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from tokenmill.engine.sources.problems import TOO_DEEP, TOO_LARGE, BadRecord, not_decodable
from tokenmill.engine.sources.readers.base import Parsed
from tokenmill.engine.sources.readers.fields import find_field, json_members
from tokenmill.engine.sources.readers.json_decoders import decoder_for
from tokenmill.engine.sources.readers.streams import OVERLONG, line_ends, split_lines
from tokenmill.engine.sources.readers.text_reader import TextReader
from tokenmill.engine.sources.settings import ReadSettings

_FAILURES = (ValueError, RecursionError)
_KINDS = {bool: "true or false", int: "a number", float: "a number", list: "a list", dict: "an object", str: "a string"}


class SentenceList(str):
    """A list of sentences, which passes for their joined text."""

    sentences: list[str]

    @classmethod
    def of(cls, value: Any) -> Any:
        if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
            return value
        text = cls(" ".join(value))
        text.sentences = value
        return text

    def __bool__(self) -> bool:
        return True


class _Parser:
    def __init__(self, settings: ReadSettings) -> None:
        self.settings = settings
        as_typed = tuple(tuple(field.split(".")) if all(field.split(".")) else (field,) for field in settings.fields)
        self.decoder, self.getters = decoder_for(settings.fields, as_typed)

    def at_once(self, block: bytes, passed: int) -> Parsed | None:
        # msgspec lets values share a line or span several. But "}", a newline and "{" cannot follow each other
        # within a value, so if every line has that shape and the counts agree, each line is exactly one record.
        data, ends = np.frombuffer(block, np.uint8), line_ends(block)
        closing = data[ends - 1 - (data[ends - 1] == ord("\r"))]
        if (closing != ord("}")).any() or (data[ends[:-1] + 1] != ord("{")).any():
            return None
        try:
            records = self.decoder.decode_lines(block)
        except _FAILURES:
            return None
        if len(records) != len(ends):
            return None
        columns = [list(map(getter, records)) for getter in self.getters] or [records]
        return Parsed(columns, np.arange(passed + 1, passed + len(ends) + 1), passed + len(ends), len(block))

    def line_by_line(self, block: bytes, passed: int) -> Parsed:
        lines = split_lines(block)
        batch = Parsed.empty(self.settings.width, passed + len(lines), len(block))
        for number, line in enumerate(lines, passed + 1):
            try:
                record = self.decoder.decode(line)
                batch.add(number, [getter(record) for getter in self.getters] or [record])
            except _FAILURES:
                # Files that were joined end to end have a byte-order mark in the middle.
                if line := line.removeprefix(codecs.BOM_UTF8).strip():
                    try:
                        batch.add(number, self._carefully(line))
                    except BadRecord as problem:
                        batch.reject(number, problem, line)
        return batch

    def _carefully(self, line: bytes) -> list[Any]:
        """Python's own parser takes the NaN that its writer leaves in metadata, and explains faults better."""
        if line == OVERLONG.strip():
            raise BadRecord(TOO_LARGE)
        try:
            record = json.loads(line.decode(errors="surrogateescape"))
        except RecursionError:
            raise BadRecord(TOO_DEEP) from None
        except ValueError as error:
            raise BadRecord(_explain(error, line)) from None
        if not isinstance(record, dict):
            hint = " (for a file that is one JSON array, pass --input-format json)" if isinstance(record, list) else ""
            raise BadRecord(f"the record is {_KINDS.get(type(record), 'null')}, not a JSON object{hint}")
        if not self.settings.fields:
            self._check_characters(json.dumps(record, ensure_ascii=False), line)
            return [record]
        found = [find_field(field, record, json_members) for field in self.settings.fields]
        if self.settings.sentence_lists:
            found = [(keys, SentenceList.of(value)) for keys, value in found]
        for field, (_, value) in zip(self.settings.fields, found, strict=True):
            if not isinstance(value, str | None):
                raise BadRecord(f"the field {field!r} holds {_KINDS[type(value)]}, not text")
            self._check_characters(value or "", line)
        if all(value is not None for _, value in found):
            self.decoder, self.getters = decoder_for(self.settings.fields, tuple(keys for keys, _ in found))
        return [value for _, value in found]

    def _check_characters(self, text: str, line: bytes) -> None:
        try:
            text.encode()
        except UnicodeEncodeError:
            try:
                line.decode()
            except UnicodeDecodeError:
                raise BadRecord(not_decodable(self.settings.encoding)) from None
            raise BadRecord("the text holds half of a surrogate pair, which is not a character") from None


def _explain(error: ValueError, line: bytes) -> str:
    if not isinstance(error, json.JSONDecodeError):
        return "it is not valid JSON: a number has thousands of digits"
    hint = ""
    if line in (b"{", b"[") or line.startswith(b"[{") or line.endswith(b"},"):
        hint = "; for a JSON array or indented JSON, pass --input-format json"
    elif error.msg == "Extra data":
        hint = "; each record must end in a newline, and a carriage return alone is not one"
    return f"it is not valid JSON ({error.msg.removesuffix(' at')} at column {error.pos + 1}{hint})"


class JsonLinesReader(TextReader):
    suffixes: tuple[str, ...] = (".jsonl", ".ndjson", ".jsonlines")

    def parse(self, blocks: Iterator[bytes], settings: ReadSettings) -> Iterator[Parsed]:
        parser, passed = _Parser(settings), 0
        for block in blocks:
            batch = parser.at_once(block, passed) or parser.line_by_line(block, passed)
            passed = batch.last_line
            del block  # It may be one huge record, whose tokens need the room.
            yield batch


READER = JsonLinesReader()
