"""The whitespace around and within sentences, in UTF-8."""

import functools

import numpy as np

from tokenmill.engine.core.arrays import Array, Ragged, kernel, offsets_of

_LAST_SPACE = 0x3000


@functools.cache
def _spaces() -> Array:
    return np.array([chr(code).isspace() for code in range(_LAST_SPACE + 1)])


def trimmed(text: Array, lengths: Array) -> tuple[Array, Array]:
    """Where consecutive sentences of so many characters start and stop in bytes, without their outer whitespace."""
    return _trim(text, lengths, _spaces())


@kernel
def _trim(text: Array, lengths: Array, spaces: Array) -> tuple[Array, Array]:
    def space_at(at: int) -> int:
        """The size of the whitespace character that starts here, or 0."""
        code, size = np.int64(text[at]), 1
        if code >= 0xF0 or 0x80 <= code < 0xC0:
            return 0
        if code >= 0xC0:
            size = 2 if code < 0xE0 else 3
            code &= 0x7F >> size
            for index in range(1, size):
                code = code << 6 | text[at + index] & 0x3F
        return size if code < len(spaces) and spaces[code] else 0

    starts, stops = np.empty_like(lengths), np.empty_like(lengths)
    at = 0
    for index in range(len(lengths)):
        start, missing = at, lengths[index]
        # Step over as many bytes as characters are missing, until none of them is a continuation byte.
        while missing:
            skipped = text[at : at + missing]
            at += len(skipped)
            missing = 0
            for position in range(len(skipped)):
                missing += skipped[position] & 0xC0 == 0x80
        while at < len(text) and text[at] & 0xC0 == 0x80:
            at += 1

        stop = at
        while start < stop and space_at(start):
            start += space_at(start)
        while start < stop:
            last = stop - 1
            while text[last] & 0xC0 == 0x80:
                last -= 1
            if not space_at(last):
                break
            stop = last
        starts[index], stops[index] = start, stop
    return starts, stops


def as_lines(text: Array, starts: Array, stops: Array) -> Ragged:
    """Trimmed sentences, in which every line break, with the blanks around it, has become one space."""
    out, lengths = np.empty(len(text), np.uint8), np.empty_like(starts)
    _unwrap(text, starts, stops, out, lengths)
    offsets = offsets_of(lengths)
    return Ragged(out[: offsets[-1]], offsets)


@kernel
def _unwrap(text: Array, starts: Array, stops: Array, out: Array, lengths: Array) -> None:
    """Line breaks are those of `str.splitlines`."""
    # Unsigned positions spare the compiled loop its test for indices from the end.
    one, written = np.uint64(1), np.uint64(0)
    for index in range(len(starts)):
        at, stop, first = np.uint64(starts[index]), np.uint64(stops[index]), written
        while at < stop:
            byte = text[at]
            out[written] = byte
            at += one
            written += one
            if 0x20 <= byte < 0x85:
                continue
            size = 0
            if 0x0A <= byte <= 0x0D or 0x1C <= byte <= 0x1E:
                size = 1
            elif byte == 0x85 and out[written - one - one] == 0xC2:
                size = 2
            elif byte & 0xFE == 0xA8 and out[written - one - one] == 0x80 and out[written - np.uint64(3)] == 0xE2:
                size = 3
            if size:
                written -= np.uint64(size)
                while out[written - one] == 0x20 or out[written - one] == 0x09:
                    written -= one
                out[written] = 0x20
                written += one
                while text[at] == 0x20 or text[at] == 0x09:
                    at += one
        lengths[index] = written - first
