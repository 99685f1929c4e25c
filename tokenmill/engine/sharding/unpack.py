"""Going once through a file that cannot be entered midway, and writing it out as pieces that can be read alone."""

from collections.abc import Iterator
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO

from tokenmill.engine.core.files import key_of, new_checksum
from tokenmill.engine.recipe.job import Job
from tokenmill.engine.sharding.split import piece_size, shard_of
from tokenmill.engine.sources.model import Piece, Shard
from tokenmill.engine.sources.opening import blocks_of, check_unchanged, counted_in, opened, position, refusal
from tokenmill.engine.sources.problems import TOO_LARGE, Unreadable
from tokenmill.engine.sources.readers import HEADED, TABLES, pairs, table_reader
from tokenmill.engine.sources.readers.streams import BLOCK_SIZE, OVERLONG, count_lines
from tokenmill.engine.storage import cache

_LARGEST = 64 << 20
"""Several pieces of several files wait in the spool at once, best of all in the page cache."""


def spooled_paths(uncut: Shard, stem: Path, number: int) -> tuple[str, ...]:
    return tuple(f"{stem}-{number}.{side}" for side in range(len(uncut.files[0])))


class _Sink:
    """A file that hashes what is written to it."""

    closed = False

    def __init__(self, file: BinaryIO) -> None:
        self.file, self.checksum, self.size = file, new_checksum(), 0

    def write(self, data: Any) -> None:
        self.file.write(data)
        self.checksum.update(data)
        self.size += len(data)


def unpack(job: Job, uncut: Shard, stem: Path) -> Iterator[Shard]:
    """Write each piece under `stem`, and yield its shard. The caller moves or releases it."""
    sides = uncut.files[0]
    with ExitStack() as stack:
        streams = [stack.enter_context(opened(job, side)) for side in sides]
        unit = counted_in(streams[0], sides[0], uncut.settings)
        parts = (_Tables if sides[0].format in TABLES else _Text)(job, uncut, streams, unit)
        offset = progress = 0
        for number in count():
            paths, lines_before = spooled_paths(uncut, stem, number), parts.lines
            try:
                with ExitStack() as files:
                    sinks = [_Sink(files.enter_context(Path(path).open("wb"))) for path in paths]
                    size = piece_size(job, uncut, offset)
                    found = parts.write(sinks, size if job.recipe.shard_size else min(size, _LARGEST))
                check_unchanged(sides)
            except BaseException:
                cache.discard(*paths)
                raise
            if not found:
                cache.discard(*paths)
                return
            size, reached = sum(sink.size for sink in sinks), max(progress, min(parts.progress(), uncut.progress))
            content = key_of([sink.checksum.hexdigest() for sink in sinks])
            piece = Piece(
                size=size, progress=reached - progress, content=content, lines_before=lines_before, counted_in=unit
            )
            yield shard_of(uncut, piece, paths)
            offset, progress = offset + size, reached


class _Text:
    def __init__(self, job: Job, uncut: Shard, streams: list[BinaryIO], unit: str) -> None:
        self.job, self.sides, self.unit, self.progress = job, uncut.files[0], unit, streams[0].tell
        size = min(BLOCK_SIZE, max(64, piece_size(job, uncut, 0) // 4))
        blocks = [blocks_of(*each, uncut.settings, size) for each in zip(streams, self.sides, strict=True)]
        self.header = next(blocks[0], b"") if self.sides[0].format in HEADED else b""
        self.blocks = pairs.aligned(blocks, [side.name for side in self.sides]) if len(blocks) > 1 else zip(blocks[0])
        self.lines = 0

    def write(self, sinks: list[_Sink], size: int) -> bool:
        sinks[0].write(self.header)
        self.lines = self.lines or count_lines(self.header)
        found = False
        for blocks in self.blocks:
            for sink, side, block in zip(sinks, self.sides, blocks, strict=True):
                # Failing here spares inflating the rest of a line that may be endless.
                if block == OVERLONG and self.job.recipe.on_bad_record == "fail":
                    remedy = "Split it, or pass --on-bad-record skip"
                    raise refusal(position(side, self.lines + 1, self.unit), f"{TOO_LARGE}. {remedy}")
                sink.write(block)
            self.lines, found = self.lines + count_lines(blocks[0]), True
            if sum(sink.size for sink in sinks) >= size:
                break
        return found


class _Tables:
    def __init__(self, job: Job, uncut: Shard, streams: list[BinaryIO], unit: str) -> None:
        self.uncut, self.stream, self.lines, self.written = uncut, streams[0], 0, 0
        self.tables = self._tables(min(BLOCK_SIZE, piece_size(job, uncut, 0) // 4))

    def _tables(self, size: int) -> Iterator[Any]:
        from tokenmill.engine.sources.readers.columns import small_tables

        file = self.uncut.files[0][0]
        try:
            for table in table_reader(file.format).tables(self.stream, self.uncut.settings, 0, None):
                yield from small_tables(table, size)
        except Unreadable as error:
            raise refusal(position(file, error.line, "row"), error) from None

    def progress(self) -> int:
        return self.written if self.uncut.files[0][0].format == "arrow" else self.stream.tell()

    def write(self, sinks: list[_Sink], size: int) -> bool:
        import pyarrow as pa

        if (table := next(self.tables, None)) is None:
            return False
        with pa.ipc.new_stream(sinks[0], table.schema.remove_metadata()) as writer:
            while table is not None:
                writer.write_batch(table)
                self.lines += len(table)
                table = next(self.tables, None) if sinks[0].size < size else None
        self.written += sinks[0].size
        return True
