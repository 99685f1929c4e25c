"""A .json file: JSON Lines, or else arrays and indented objects, which are rewritten as a record on each line."""

import re
from collections.abc import Iterator

import numpy as np

from tokenmill.engine.core.arrays import Array, kernel
from tokenmill.engine.sources.problems import Unreadable
from tokenmill.engine.sources.readers.base import OpenFile
from tokenmill.engine.sources.readers.jsonl import JsonLinesReader
from tokenmill.engine.sources.readers.streams import peek, text_of, whole_lines
from tokenmill.engine.sources.settings import ReadSettings

_NOT_LINES = re.compile(rb"\s*(?:\[|\{(?:[^\n]*[\[{,])?[ \t\r]*\n|\{[^\n]*\n[ \t]+\S)")
_DEPTH, _IN_ARRAY, _IN_STRING, _ESCAPED, _LINE, _BROKEN = range(6)


def _as_lines(chunks: Iterator[bytes]) -> Iterator[bytes]:
    state = np.zeros(6, np.int64)
    for chunk in chunks:
        out = np.empty(2 * len(chunk), np.uint8)
        yield out[: _flatten(np.frombuffer(chunk, np.uint8), out, state)].tobytes()
        if state[_BROKEN]:
            cause = "a string is not closed" if state[_IN_STRING] else "there is text outside any array or object"
            raise Unreadable(f"it is not valid JSON: on line {state[_LINE] + 1}, {cause}. Fix the file")
    if state[_DEPTH]:
        raise Unreadable("the JSON is cut short, or a bracket is never closed. Fix the file")


@kernel
def _flatten(data: Array, out: Array, state: Array) -> int:
    """Copy JSON with a newline after each element of a top-level array, and after each top-level object."""
    depth, in_array, in_string, escaped = state[_DEPTH], state[_IN_ARRAY], state[_IN_STRING], state[_ESCAPED]
    size = 0
    for byte in data:
        if in_string:
            if byte == 10:
                state[_BROKEN] = 1
                break
            in_string = escaped or byte != 34  # "
            escaped = not escaped and byte == 92  # \
        elif byte in (9, 10, 13, 32):
            state[_LINE] += byte == 10
            if depth == 0:
                continue
            byte = 32
        elif byte in (91, 123):  # [ {
            depth += 1
            if depth == 1:
                in_array = byte == 91
                if in_array:
                    continue
        elif depth == 0:
            state[_BROKEN] = 1
            break
        elif byte in (93, 125):  # ] }
            depth -= 1
            if depth == 0:
                if not in_array or byte == 125:
                    out[size] = byte
                    size += 1
                byte = 10
        elif byte == 44 and depth == 1 and in_array:  # ,
            byte = 10
        else:
            in_string = byte == 34
        out[size] = byte
        size += 1
    state[_DEPTH], state[_IN_ARRAY], state[_IN_STRING], state[_ESCAPED] = depth, in_array, in_string, escaped
    return size


class JsonReader(JsonLinesReader):
    suffixes = (".json",)

    def blocks(self, chunks: Iterator[bytes], settings: ReadSettings) -> Iterator[bytes]:
        head, chunks = peek(chunks)
        return whole_lines(_as_lines(chunks) if _NOT_LINES.match(head) else chunks)

    def counted_in(self, file: OpenFile) -> str:
        try:
            head = peek(text_of(file.streams[0], file.sides[0].name, file.settings.encoding, 1 << 16))[0]
            return "record" if _NOT_LINES.match(head) else self.unit
        except Unreadable:
            return self.unit  # Reading it will tell what is wrong.
        finally:
            file.streams[0].seek(0)


READER = JsonReader()
