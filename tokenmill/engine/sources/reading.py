"""Reading one shard, in a worker."""

from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from msgspec import structs

from tokenmill.engine.core.disk import read_checked
from tokenmill.engine.core.errors import StaleStateError
from tokenmill.engine.core.files import checksum_range, key_of, read_range
from tokenmill.engine.filters.record_steps import chosen
from tokenmill.engine.recipe.job import Job
from tokenmill.engine.sources.model import File, Records, Shard
from tokenmill.engine.sources.opening import blocks_of, check_unchanged, counted_in, opened, position, refusal
from tokenmill.engine.sources.problems import BadRecord, Unreadable
from tokenmill.engine.sources.readers import HEADED, TABLES, Batch, pairs, table_reader, text_reader
from tokenmill.engine.sources.readers.fields import find, json_members
from tokenmill.engine.sources.readers.streams import BLOCK_SIZE, chunks_of, count_lines, whole_lines
from tokenmill.engine.sources.settings import Settings
from tokenmill.engine.storage import cache, notes

_known_lines: dict[tuple[str, str], dict[int, int]] = {}
"""By a file's path and signature: the lines before some offsets. Many shards of one file may fail in one worker."""


def content_key(job: Job, shard: Shard) -> str:
    """A hash of the shard's bytes and of all settings that change its records; never of its path."""
    if key := known_content_key(job, shard):
        return key
    key = _with_settings(shard, [_hash(job, shard, file) for sides in shard.files for file in sides])
    notes.remember(notes.path_of(job, shard.identity), key)
    return key


def known_content_key(job: Job, shard: Shard) -> str | None:
    """The same, if it takes no reading."""
    if shard.piece.past_limit:
        return key_of("past the limit", shard.piece.past_limit)
    if shard.piece.content:
        return _with_settings(shard, shard.piece.content)
    return read_checked(notes.path_of(job, shard.identity), str)


def _with_settings(shard: Shard, content: object) -> str:
    formats = [sides[0].format for sides in shard.files]
    repeats_header = formats[0] in HEADED and shard.piece.lines_before > 0
    return key_of(content, formats, shard.piece.stop is None, repeats_header, shard.settings, shard.piece.quota)


def _hash(job: Job, shard: Shard, file: File) -> str:
    piece = shard.piece
    with opened(job, file) as stream:
        if piece.stop is None:
            return checksum_range(file.path, 0, file.size if file.tail else None)
        if file.format != "parquet":
            return checksum_range(file.path, piece.start, piece.stop - piece.start)
        from tokenmill.engine.sources.readers.parquet import Table

        chunks = Table(stream, shard.settings).stored(piece.start, piece.stop)
        return key_of([(checksum_range(file.path, start, size), facts) for start, size, facts in chunks])


def read(job: Job, shard: Shard) -> Iterator[Records]:
    """Yield the shard's records. Raises StaleStateError if its files changed since they were listed."""
    if count := shard.piece.past_limit:
        nothing = np.zeros(0, np.int64)
        return iter([Records([[] for _ in range(shard.settings.width)], nothing, nothing, 0, [], Counter(limit=count))])
    return chosen(all_records(job, shard), shard.settings, shard.piece.quota)


def all_records(job: Job, shard: Shard) -> Generator[Records, None, None]:
    """The shard's records before any is left out, with small batches joined."""
    held: list[tuple[int, Batch]] = []
    size = 0
    for number, sides in enumerate(shard.files):
        try:
            for batch in _spooled(shard) if shard.spooled else _in_place(job, shard, sides):
                held.append((number, batch))
                size += batch.size
                if batch.rejects and not shard.spooled:
                    check_unchanged(sides)  # A line that is still being written is not a bad record.
                if size >= BLOCK_SIZE * 3 // 4 or (batch.rejects and job.recipe.on_bad_record == "fail"):
                    yield joined(held, shard.settings)
                    held, size = [], 0
        except Unreadable as error:
            raise refusal(locate(shard, number, error.line) if error.line else sides[0].name, error) from None
    if held:
        yield joined(held, shard.settings)


def _conversation(record: Any, field: str) -> Any:
    """What lies at a field, with the nearest tools and system prompt on the way there."""
    keys, found = find(field, record, json_members)
    if found is None:
        return None
    context: dict[str, Any] = {}
    for key in keys:
        context |= {name: record[name] for name in ("tools", "system") if name != key and record.get(name)}
        record = record[key]
    if not isinstance(found, dict):
        return context | {"messages": found}
    return context | {name: value for name, value in found.items() if value is not None}


def _narrowed(whole: Batch, field: str) -> Batch:
    batch = Batch([[]], [], whole.last_line, whole.size, whole.rejects)
    for line, record in zip(whole.lines, whole.columns[0], strict=True):
        try:
            batch.add(line, [_conversation(record, field)])
        except BadRecord as problem:
            batch.reject(int(line), problem, str(record))
    return batch


def joined(held: list[tuple[int, Batch]], settings: Settings) -> Records:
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


def _in_place(job: Job, shard: Shard, sides: tuple[File, ...]) -> Iterator[Batch]:
    file, piece, settings = sides[0], shard.piece, shard.settings
    with ExitStack() as stack:
        streams = [stack.enter_context(opened(job, side)) for side in sides]
        if file.format in TABLES:
            yield from parse_table(file.format, streams[0], settings, piece.start, piece.stop)
        elif piece.stop is None:
            yield from parse_text(
                sides, [blocks_of(*each, settings) for each in zip(streams, sides, strict=True)], settings
            )
        else:
            streams[0].seek(piece.start)
            yield from parse_text(
                sides, [whole_lines(chunks_of(streams[0], length=piece.stop - piece.start))], settings
            )


def parse_table(format: str, stream: BinaryIO, settings: Settings, start: int, stop: int | None) -> Iterator[Batch]:
    from tokenmill.engine.sources.readers import columns

    return columns.parse(table_reader(format).tables(stream, settings, start, stop), settings)


def parse_text(sides: tuple[File, ...], blocks: list[Iterator[bytes]], settings: Settings) -> Iterator[Batch]:
    if len(sides) == 2:
        return pairs.parse(pairs.aligned(blocks, [side.name for side in sides]), settings)
    return text_reader(sides[0].format).parse(blocks[0], settings)


def _spooled(shard: Shard) -> Iterator[Batch]:
    sides, settings = shard.files[0], shard.settings
    format = sides[0].format
    if not all(Path(path).exists() for path in shard.spooled) or shard.piece.content != spool_hash(shard.spooled):
        raise StaleStateError(f"{shard.label} must be inflated again")
    with ExitStack() as stack:
        streams = [stack.enter_context(Path(path).open("rb", buffering=0)) for path in shard.spooled]
        if format in TABLES:
            yield from parse_table("arrow", streams[0], settings, 0, None)
        elif format in HEADED:
            yield from _after_header(shard, text_reader(format).blocks(chunks_of(streams[0]), settings))
        elif format == "text" and settings.text_unit != "line":
            declared = structs.replace(settings, declared=True)  # The file's start has been looked at.
            yield from parse_text(sides, [text_reader(format).blocks(chunks_of(streams[0]), declared)], settings)
        else:
            yield from parse_text(sides, [whole_lines(chunks_of(stream)) for stream in streams], settings)


def _after_header(shard: Shard, blocks: Iterator[bytes]) -> Iterator[Batch]:
    """Every piece of a CSV file repeats the header, whose lines count in the first piece only."""
    header = next(blocks, b"")
    repeated = count_lines(header) if shard.piece.lines_before else 0
    try:
        for batch in text_reader(shard.files[0][0].format).parse(chain([header], blocks), shard.settings):
            batch.lines, batch.last_line = np.asarray(batch.lines, np.int64) - repeated, batch.last_line - repeated
            for reject in batch.rejects:
                reject.line -= repeated
            yield batch
    except Unreadable as error:
        error.line = error.line and error.line - repeated
        raise


def spool_hash(paths: tuple[str, ...]) -> str:
    return key_of([checksum_range(path) for path in paths])


def locate(shard: Shard, file: int, line: int) -> str:
    """A position within a shard as the user knows it, such as "a.jsonl, line 70001". May be slow."""
    side, piece = shard.files[file][0], shard.piece
    if piece.content:
        return position(side, piece.lines_before + line, piece.counted_in)
    if side.format in TABLES:
        return position(side, piece.lines_before + line, "row")
    if piece.stop is not None:
        return position(side, lines_before(side, piece.start) + line)
    if side.place != "local":
        return position(side, line)
    with Path(side.path).open("rb") as stream:
        return position(side, line, counted_in(stream, side, shard.settings))


def lines_before(file: File, offset: int) -> int:
    known = _known_lines.setdefault((file.path, file.signature), {0: 0})
    start = max(each for each in list(known) if each <= offset)
    known[offset] = known[start] + sum(map(count_lines, read_range(file.path, start, offset - start)))
    return known[offset]


def release(job: Job, shard: Shard) -> None:
    """Free the disk space that a shard holds. Called in the flow's process, whether its task failed or not."""
    cache.discard(*shard.spooled)
