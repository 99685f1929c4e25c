"""What the formats that are text share: compression, encodings, and blocks that no record spans."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from msgspec import structs

from tokenmill.engine.sources.model import File, Piece
from tokenmill.engine.sources.problems import Unreadable, position, refusal
from tokenmill.engine.sources.readers import pairs
from tokenmill.engine.sources.readers.base import InputReader, OpenFile, Parsed, Portion
from tokenmill.engine.sources.readers.streams import (
    BLOCK_SIZE,
    chunks_of,
    count_lines,
    foreign_content,
    peek,
    text_of,
    whole_lines,
)
from tokenmill.engine.sources.settings import ReadSettings


class TextReader(InputReader):
    """A subclass needs `parse`. If a record may span lines, it also needs `blocks` and `is_unfinished`."""

    options: tuple[str, ...] = ("encoding",)
    can_grow = True

    def blocks(self, chunks: Iterator[bytes], settings: ReadSettings) -> Iterator[bytes]:
        """Regroup a file's text so that no record spans two blocks. If it has a header, that is the first."""
        return whole_lines(chunks)

    def parse(self, blocks: Iterator[bytes], settings: ReadSettings) -> Iterator[Parsed]:
        """The records of any consecutive blocks."""
        raise NotImplementedError

    def is_unfinished(self, block: bytes, settings: ReadSettings) -> bool:
        return False

    def is_line_based(self, settings: ReadSettings) -> bool:
        return True

    def checked(self, chunks: Iterator[bytes], file: File, settings: ReadSettings) -> Iterator[bytes]:
        """A file's text again, unless its start shows that it is not of this format at all."""
        head, chunks = peek(chunks, 512)
        # A file that is one document is one record, which can be skipped.
        if not self.is_one_document(settings) and (problem := foreign_content(head)):
            raise Unreadable(problem)
        return chunks

    def read(self, file: OpenFile, block_size: int) -> Iterator[Parsed]:
        return self._parse_sides(file, [self._blocks_of(file, side, block_size) for side in range(len(file.sides))])

    def read_piece(self, file: OpenFile, piece: Piece) -> Iterator[Parsed]:
        file.streams[0].seek(piece.start)
        sides = [chunks_of(stream, length=piece.stop and piece.stop - piece.start) for stream in file.streams]
        if self.is_line_based(file.settings):
            return self._parse_sides(file, list(map(whole_lines, sides)))
        declared = structs.replace(file.settings, declared=True)  # The file's start has been looked at.
        return self.parse(self.blocks(sides[0], declared), file.settings)

    def portions(self, file: OpenFile, size: int) -> Iterator[Portion]:
        sides = [self._blocks_of(file, side, size) for side in range(len(file.sides))]
        header = next(sides[0], b"") if self.has_header else b""
        passed = count_lines(header)
        for blocks in pairs.aligned(sides, file.sides) if len(sides) > 1 else zip(sides[0]):
            passed += count_lines(blocks[0])
            yield Portion(blocks, passed, header)

    @contextmanager
    def piece_writer(self, sinks: list[Any], first: Portion) -> Iterator[Callable[[Portion], None]]:
        def write(portion: Portion) -> None:
            for sink, block in zip(sinks, portion.sides, strict=True):
                sink.write(block)

        sinks[0].write(first.header)
        yield write

    def unfinished_end(self, file: OpenFile) -> bytes:
        if self.is_line_based(file.settings):
            return b""
        last = b"".join(deque(self._blocks_of(file, 0, BLOCK_SIZE), maxlen=1))
        return last if self.is_unfinished(last, file.settings) else b""

    def _blocks_of(self, file: OpenFile, side: int, size: int) -> Iterator[bytes]:
        try:
            text = text_of(file.streams[side], file.sides[side].name, file.settings.encoding, size)
            yield from self.blocks(self.checked(text, file.sides[side], file.settings), file.settings)
        except Unreadable as error:
            raise refusal(position(file.sides[side], error.line), error) from None

    def _parse_sides(self, file: OpenFile, sides: list[Iterator[bytes]]) -> Iterator[Parsed]:
        if len(sides) == 1:
            return self.parse(sides[0], file.settings)
        return self.parse_pairs(pairs.aligned(sides, file.sides), file.settings)

    def parse_pairs(self, blocks: Iterator[tuple[bytes, ...]], settings: ReadSettings) -> Iterator[Parsed]:
        """Only a format without fields has its targets in another file."""
        raise NotImplementedError
