"""From a file's bytes to UTF-8 text in blocks of whole lines."""

import codecs
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any, BinaryIO

import numpy as np

from tokenmill.engine.core.arrays import Array, release_spare_memory
from tokenmill.engine.sources.problems import MAX_RECORD, TOO_LARGE, Unreadable
from tokenmill.engine.sources.readers.compression import SUFFIXES, compression_of, inflate

BLOCK_SIZE = 1 << 20
OVERLONG = b"\xff(a line that is too long)\n"
"""Stands for a line past the limit. Being invalid UTF-8, it cannot pass for a record."""

_HEAD_SIZE = 1 << 16
_ARCHIVES = {b"PK\x03\x04": "a zip archive", b"7z\xbc\xaf\x27\x1c": "a 7z archive", b"\x04\x22\x4d\x18": "lz4 data"}
_TABLES = {b"PAR1\x15": "--input-format parquet", b"ARROW1\0": "--input-format arrow"}
# A lone surrogate becomes invalid UTF-8, so a reader rejects the very record that held the undecodable bytes.
codecs.register_error("tokenmill.mark", lambda error: ("\udcff", error.end))


def chunks_of(file: BinaryIO, size: int = BLOCK_SIZE, length: int | None = None) -> Iterator[bytes]:
    """The next `length` bytes, or all the rest."""
    left = float("inf") if length is None else length
    while left and (chunk := file.read(int(min(size, left)))):
        left -= len(chunk)
        yield chunk


def peek(chunks: Iterator[bytes], size: int = _HEAD_SIZE) -> tuple[bytes, Iterator[bytes]]:
    """The first `size` bytes, and all the chunks again."""
    first: list[bytes] = []
    seen = 0
    while seen < size and (chunk := next(chunks, None)) is not None:
        first.append(chunk)
        seen += len(chunk)
    return b"".join(first)[:size], chain(first, chunks)


def compression_in(file: BinaryIO) -> str | None:
    """Of a file that is at its start, where it is left."""
    head = file.read(16)
    file.seek(0)
    return compression_of(head)


def text_of(file: BinaryIO, name: str, encoding: str, size: int = BLOCK_SIZE) -> Iterator[bytes]:
    """A whole file's content: inflated, in UTF-8, and without a byte-order mark."""
    head, chunks = peek(chunks_of(file, size), 16)
    named = SUFFIXES.get(name[name.rfind(".") :].lower())
    if named and not compression_of(head):
        problem = f"it is named as {named} data, but does not start as such" if head else "it is cut short, to 0 bytes"
        raise Unreadable(f"{problem}. Fetch it again, or correct its name")
    if kind := compression_of(head):
        chunks = inflate(kind, chunks, size)
    if encoding != "utf-8":
        chunks = _in_utf8(chunks, encoding)
    head, chunks = peek(chunks, 3)
    return _skip(chunks, 3) if head == codecs.BOM_UTF8 else chunks


def foreign_content(head: bytes) -> str | None:
    """Why text that starts like this is not text at all, so that no line of it can be trusted."""
    for magic, kind in _ARCHIVES.items():
        if head.startswith(magic):
            return f"it is {kind}. Unpack it first"
    if head[257:263] in (b"ustar\0", b"ustar "):
        return "it is a tar archive. Unpack it first"
    if compression_of(head):
        return "it is compressed twice. Unpack it first"
    for magic, advice in _TABLES.items():
        if head.startswith(magic):
            return f"it is a table, not text. Pass {advice}"
    if head.startswith(b"version https://git-lfs.github.com/spec/"):
        return "it is a Git LFS pointer, not the data. Run `git lfs pull`"
    start = head[:256]
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or len(start) < 3 * start.count(0) < 3 * len(start):
        return "it is not UTF-8, and looks like UTF-16. Name its encoding, as in --encoding utf-16"
    return None


def _in_utf8(chunks: Iterator[bytes], encoding: str) -> Iterator[bytes]:
    try:
        for text in codecs.iterdecode(chunks, encoding, "tokenmill.mark"):
            yield text.encode(errors="surrogatepass")
    except UnicodeError as error:
        raise Unreadable(f"it cannot be read as {encoding} ({error}). Check --encoding") from None


def _skip(chunks: Iterator[bytes], count: int) -> Iterator[bytes]:
    for chunk in chunks:
        yield chunk[count:]
        count = max(0, count - len(chunk))


def whole_lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Blocks that end in a newline. A line past the limit comes as OVERLONG, before the rest of it is read."""
    pending: list[bytes | memoryview] = []
    held, discarding = 0, False
    for chunk in chunks:
        first, start = chunk.find(b"\n"), 0
        if not discarding and held + (len(chunk) if first < 0 else first) > MAX_RECORD:
            pending, held, discarding = [], 0, True
            yield OVERLONG
        if discarding:
            if first < 0:
                continue
            start, discarding = first + 1, False
        view, end = memoryview(chunk), chunk.rfind(b"\n") + 1
        if end > start:
            pending.append(view[start:end])
            held = 0
            yield _drained(pending)
        pending.append(view[end:])
        held += len(chunk) - end
    if held:
        pending.append(b"\n")
        yield _drained(pending)


def _drained(pieces: list[Any]) -> bytes:
    """Join the pieces and empty their list, so that a long record is held by its reader alone."""
    block = b"".join(pieces)
    pieces.clear()
    if len(block) > 16 * BLOCK_SIZE:
        release_spare_memory()
    return block


def whole_records(blocks: Iterable[bytes], last_border: Callable[[bytes], int], remedy: str) -> Iterator[bytes]:
    """Regroup blocks of lines so that records that span several lines stay whole."""
    pending: list[bytes] = []
    held = searched = lines = 0
    for block in blocks:
        pending.append(block)
        held += len(block)
        # Searching only when the text has doubled keeps a long record linear.
        if held >= min(2 * searched, MAX_RECORD) or block == OVERLONG:
            data = b"".join(pending[:-1] if block == OVERLONG else pending)
            if border := last_border(data):
                yield (records := data[:border])
                lines += count_lines(records)
            pending = [data[border:]]
            held = searched = len(data) - border
            if held > MAX_RECORD or block == OVERLONG:
                raise Unreadable(f"{TOO_LARGE}. {remedy}", lines + 1)
    if held:
        yield _drained(pending)


def line_ends(block: bytes) -> Array:
    return np.flatnonzero(np.frombuffer(block, np.uint8) == ord("\n"))


def count_lines(block: bytes | memoryview) -> int:
    return int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))


def split_lines(block: bytes) -> list[bytes]:
    return block.split(b"\n")[:-1]
