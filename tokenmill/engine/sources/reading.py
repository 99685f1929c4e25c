"""Reading one shard, in a worker."""

from collections.abc import Generator, Iterator
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import numpy as np

from tokenmill.engine.core.disk import read_checked
from tokenmill.engine.core.errors import StaleStateError
from tokenmill.engine.core.files import checksum_range, key_of, read_range
from tokenmill.engine.recipe.job import Folders
from tokenmill.engine.sources.model import File, Records, Shard
from tokenmill.engine.sources.opening import check_unchanged, opened, opened_sides
from tokenmill.engine.sources.problems import BadRecord, Unreadable, position, refusal
from tokenmill.engine.sources.readers import reader_named
from tokenmill.engine.sources.readers.base import OpenFile, Parsed
from tokenmill.engine.sources.readers.conversations import conversation_at
from tokenmill.engine.sources.readers.streams import BLOCK_SIZE, count_lines
from tokenmill.engine.sources.settings import DownloadSettings, ReadSettings
from tokenmill.engine.storage import cache, notes

_SMALL_BLOCK = 1 << 14
_known_lines: dict[tuple[str, str], dict[int, int]] = {}
"""By a file's path and signature: the lines before some offsets. Many shards of one file may fail in one worker."""


def content_key(folders: Folders, shard: Shard) -> str:
    """A hash of the shard's bytes and of all settings that change its records; never of its path."""
    if key := known_content_key(folders, shard):
        return key
    key = _with_settings(shard, [_hash(shard, file) for sides in shard.files for file in sides])
    notes.remember(notes.path_of(folders, shard.identity), key)
    return key


def known_content_key(folders: Folders, shard: Shard) -> str | None:
    """The same, if it takes no reading."""
    if shard.piece.past_limit:
        return key_of("past the limit", shard.piece.past_limit)
    if shard.piece.content:
        return _with_settings(shard, shard.piece.content)
    return read_checked(notes.path_of(folders, shard.identity), str)


def _with_settings(shard: Shard, content: object) -> str:
    formats = [sides[0].format for sides in shard.files]
    repeats_header = reader_named(formats[0]).has_header and shard.piece.lines_before > 0
    return key_of(
        content, formats, shard.piece.stop is None, repeats_header, shard.settings, shard.steps, shard.piece.quota
    )


def _hash(shard: Shard, file: File) -> str:
    with opened(shard.download, file) as stream:
        if shard.piece.stop is None:
            return checksum_range(file.path, 0, file.size if file.tail else None)
        return reader_named(file.format).piece_hash(OpenFile((file,), [stream], shard.settings), shard.piece)


def all_records(shard: Shard) -> Generator[Records, None, None]:
    """The shard's records before any is left out, with small batches joined."""
    held: list[tuple[int, Parsed]] = []
    size, is_clean = 0, True
    for number, sides in enumerate(shard.files):
        try:
            for batch in _batches(shard, sides):
                held.append((number, batch))
                size += batch.size
                if batch.rejects and not shard.spooled:
                    check_unchanged(sides)  # A line that is still being written is not a bad record.
                # The first bad record may end the build, which should not wait for more input.
                if size >= BLOCK_SIZE * 3 // 4 or (batch.rejects and is_clean):
                    is_clean = is_clean and not batch.rejects
                    yield _joined(held, shard.settings)
                    held, size = [], 0
        except Unreadable as error:
            raise refusal(locate(shard, number, error.line) if error.line else sides[0].name, error) from None
    if held:
        yield _joined(held, shard.settings)


def _narrowed(whole: Parsed, field: str) -> Parsed:
    batch = Parsed([[]], [], whole.last_line, whole.size, whole.rejects)
    for line, record in zip(whole.lines, whole.columns[0], strict=True):
        try:
            batch.add(line, [conversation_at(record, field)])
        except BadRecord as problem:
            batch.reject(int(line), problem, str(record))
    return batch


def _joined(held: list[tuple[int, Parsed]], settings: ReadSettings) -> Records:
    """Batches as one, given each with its file's number. Their values are moved, so that readers keep none alive."""
    if settings.chat_field:
        held = [(number, _narrowed(batch, settings.chat_field)) for number, batch in held]
    numbers, batches = zip(*held, strict=True)
    for number, batch in held:
        for reject in batch.rejects:
            reject.file = number
    columns = [list(chain(*parts)) for parts in zip(*(batch.columns for batch in batches), strict=True)]
    for batch in batches:
        batch.columns = []
    return Records(
        columns=columns,
        files=np.repeat(numbers, [len(batch.lines) for batch in batches]),
        lines=np.concatenate([np.asarray(batch.lines, np.int64) for batch in batches]),
        last_line=batches[-1].last_line,
        rejects=[reject for batch in batches for reject in batch.rejects],
    )


def _batches(shard: Shard, sides: tuple[File, ...]) -> Iterator[Parsed]:
    reader, piece = reader_named(sides[0].format), shard.piece
    if not shard.spooled:
        with opened_sides(shard.download, sides, shard.settings) as file:
            yield from reader.read(file, BLOCK_SIZE) if piece.stop is None else reader.read_piece(file, piece)
        return
    paths = list(map(Path, shard.spooled))
    if not all(map(Path.exists, paths)) or piece.content != key_of(list(map(checksum_range, paths))):
        raise StaleStateError(f"{shard.label} must be inflated again")
    with ExitStack() as stack:
        streams: list[BinaryIO] = [stack.enter_context(path.open("rb", buffering=0)) for path in paths]
        yield from reader.read_piece(OpenFile(sides, streams, shard.settings), piece)


def first_records(
    download: DownloadSettings, sides: tuple[File, ...], settings: ReadSettings, size: int
) -> tuple[list[Records], int, float | None]:
    """About `size` inflated bytes of records, their exact size and, unless they are all, their size in the file."""
    reader, held, inflated, stored = reader_named(sides[0].format), [], 0, None
    with opened_sides(download, sides, settings) as file:
        try:
            for batch in reader.read(file, _SMALL_BLOCK):
                held.append((0, batch))
                inflated += batch.size
                if inflated >= size and sides[0].size > size:
                    stored = reader.bytes_read(file, batch.last_line)
                    break
        except Unreadable as error:
            raise refusal(position(sides[0], error.line), error) from None
    return [_joined(held, settings)] if held else [], inflated, stored


def locate(shard: Shard, file: int, line: int) -> str:
    """A position within a shard as the user knows it, such as "a.jsonl, line 70001". May be slow."""
    side, piece = shard.files[file][0], shard.piece
    if piece.content or piece.counted_in != "line":
        return position(side, piece.lines_before + line, piece.counted_in)
    reader = reader_named(side.format)
    if piece.start:
        return position(side, lines_before(side, piece.start) + line)
    if side.is_remote:
        return position(side, line, reader.unit)
    with Path(side.path).open("rb") as stream:
        return position(side, line, reader.counted_in(OpenFile((side,), [stream], shard.settings)))


def lines_before(file: File, offset: int) -> int:
    known = _known_lines.setdefault((file.path, file.signature), {0: 0})
    start = max(start for start in list(known) if start <= offset)
    known[offset] = known[start] + sum(map(count_lines, read_range(file.path, start, offset - start)))
    return known[offset]


def release(shard: Shard) -> None:
    """Free the disk space that a shard holds. Called in the flow's process, whether its task failed or not."""
    cache.discard(*shard.spooled)
