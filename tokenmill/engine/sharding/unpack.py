"""Going once through a file that cannot be entered midway, and writing it out as pieces that can be read alone."""

from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

from tokenmill.engine.core.files import key_of, new_checksum
from tokenmill.engine.sharding.split import ShardSettings, piece_size, shard_of
from tokenmill.engine.sources.model import File, Piece, Shard
from tokenmill.engine.sources.opening import check_unchanged, opened_sides
from tokenmill.engine.sources.problems import TOO_LARGE, Unreadable, position, refusal
from tokenmill.engine.sources.readers import reader_named
from tokenmill.engine.sources.readers.base import Portion
from tokenmill.engine.sources.readers.streams import BLOCK_SIZE, OVERLONG
from tokenmill.engine.storage import cache

_LARGEST = 64 << 20
"""Several pieces of several files wait in the spool at once, best of all in the page cache."""


def spooled_paths(uncut: Shard, stem: Path, number: int) -> tuple[str, ...]:
    return tuple(f"{stem}-{number}.{side}" for side in range(len(uncut.files[0])))


class _HashedFile:
    """A file that hashes what is written to it."""

    closed = False

    def __init__(self, file: BinaryIO) -> None:
        self.file, self.checksum, self.size = file, new_checksum(), 0

    def write(self, data: Any) -> None:
        self.file.write(data)
        self.checksum.update(data)
        self.size += len(data)


def unpack(settings: ShardSettings, uncut: Shard, stem: Path, *, strict: bool) -> Iterator[Shard]:
    """Write each piece under `stem`, and yield its shard. The caller moves or releases it."""
    reader = reader_named(uncut.files[0][0].format)
    with opened_sides(uncut.download, uncut.files[0], uncut.settings) as file:
        unit, block_size = reader.counted_in(file), min(BLOCK_SIZE, max(64, piece_size(settings, uncut, 0) // 4))
        portions = _checked(reader.portions(file, block_size), file.sides, unit, strict)
        offset = progress = lines = 0
        for number, first in enumerate(portions):
            paths, size = spooled_paths(uncut, stem, number), piece_size(settings, uncut, offset)
            try:
                with ExitStack() as stack:
                    sinks = [_HashedFile(stack.enter_context(Path(path).open("wb"))) for path in paths]
                    write = stack.enter_context(reader.piece_writer(sinks, first))
                    for portion in chain([first], portions):
                        write(portion)
                        if sum(sink.size for sink in sinks) >= (settings.shard_size or min(size, _LARGEST)):
                            break
                check_unchanged(file.sides)
            except BaseException:
                cache.discard(*paths)
                raise
            size = sum(sink.size for sink in sinks)
            offset += size
            reached = max(progress, min(offset if reader.is_mapped else file.streams[0].tell(), uncut.progress))
            content = key_of([sink.checksum.hexdigest() for sink in sinks])
            piece = Piece(size=size, progress=reached - progress, content=content, lines_before=lines, counted_in=unit)
            yield shard_of(uncut, piece, paths)
            progress, lines = reached, portion.last_line


def _checked(portions: Iterator[Portion], sides: tuple[File, ...], unit: str, strict: bool) -> Iterator[Portion]:
    """If `strict`, a line past the limit fails at once, which spares inflating the rest of one that may be endless."""
    try:
        for portion in portions:
            for side, block in zip(sides, portion.sides, strict=True):
                if strict and isinstance(block, bytes) and block == OVERLONG:
                    remedy = "Split it, or pass --on-bad-record skip"
                    raise refusal(position(side, portion.last_line, unit), f"{TOO_LARGE}. {remedy}")
            yield portion
    except Unreadable as error:
        raise refusal(position(sides[0], error.line, unit), error) from None
