"""Cutting a file into pieces that workers read where they lie. Any other large file goes through spool.py."""

import codecs
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import pairwise
from typing import BinaryIO

from msgspec import field, structs

from tokenmill.engine.core.files import key_of
from tokenmill.engine.core.step import StepResult, step
from tokenmill.engine.filters.record_steps import count_eligible
from tokenmill.engine.recipe.job import Job
from tokenmill.engine.sources.model import File, Piece, Quota, Shard
from tokenmill.engine.sources.opening import blocks_of, counted_in, is_one_document, opened, refusal
from tokenmill.engine.sources.problems import Unreadable
from tokenmill.engine.sources.readers.compression import compression_of, inflate
from tokenmill.engine.sources.readers.streams import BLOCK_SIZE, chunks_of, peek
from tokenmill.engine.sources.reading import all_records, release
from tokenmill.engine.storage import notes

_SMALLEST, _LARGEST = 8 << 20, 128 << 20
_LARGEST_OF_SHORT_RECORDS = 32 << 20
"""A worker holds some bytes for each document of its shard."""


class Cuts(StepResult):
    pieces: list[Piece] = field(default_factory=list)
    needs_spool: bool = False
    eligible: int = 0
    """Under a quota: how many of its documents count towards it."""


def piece_size(job: Job, shard: Shard, offset: int) -> int:
    """The size of the piece that starts at an offset. Appending to a file moves none of its earlier borders."""
    short = shard.settings.paired or shard.files[0][0].format in ("text", "csv", "tsv")
    return job.recipe.shard_size or min(max(_SMALLEST, offset // 4), _LARGEST_OF_SHORT_RECORDS if short else _LARGEST)


def shard_of(uncut: Shard, piece: Piece, spooled: tuple[str, ...] = ()) -> Shard:
    label = uncut.label
    if piece.past_limit:
        label += " past the limit"
    elif piece.content:
        label += f" from {piece.counted_in} {piece.lines_before + 1}"
    elif piece.stop is not None:
        label += f" from row {piece.lines_before + 1}" if piece.counted_in == "row" else f" from byte {piece.start}"
    identity = key_of(uncut.identity, piece.start, piece.stop, piece.content, piece.quota, piece.past_limit)
    return structs.replace(uncut, label=label, identity=identity, piece=piece, spooled=spooled)


def cuts_key(job: Job, identity: str, quota: Quota | None) -> str:
    return key_of(identity, int(job.recipe.shard_size or 0), quota)


@step("shard")
def cut(job: Job, uncut: Shard, quota: Quota | None) -> Cuts:
    pieces = pieces_in_place(job, uncut)
    if pieces is None:
        return Cuts(needs_spool=True)
    cuts = Cuts(size=uncut.size)
    shards = (shard_of(uncut, piece) for piece in pieces)
    cuts.pieces = [shard.piece for shard in apportion(job, uncut, shards, quota, cuts)]
    finished(job, uncut, quota, cuts)
    # Naming the note keeps it in the cache, and so keeps a small file out of later groups.
    cuts.signatures = job.folders.signatures(notes.path_of(job, cuts_key(job, uncut.identity, quota)))
    return cuts


def finished(job: Job, uncut: Shard, quota: Quota | None, cuts: Cuts) -> Cuts:
    """Leave a note of the pieces for `plan`."""
    notes.remember(notes.path_of(job, cuts_key(job, uncut.identity, quota)), cuts.pieces)
    return cuts


def pieces_in_place(job: Job, uncut: Shard) -> list[Piece] | None:
    """The pieces of a local file or group, or None if it is too large to read whole and cannot be entered midway."""
    sides, settings = uncut.files[0], uncut.settings
    file, first_size = sides[0], piece_size(job, uncut, 0)
    if len(uncut.files) > 1 or is_one_document(file, settings):
        return [uncut.piece]
    with opened(job, file) as stream:
        if file.format == "parquet":
            return _row_groups(job, uncut, stream)
        if uncut.size <= first_size and (size := sum(_size(job, side, first_size) for side in sides)) <= first_size:
            return [structs.replace(uncut.piece, size=size)]
        head = stream.read(16)
        by_line = file.format in ("jsonl", "json") or (file.format == "text" and settings.text_unit == "line")
        stream.seek(0)
        if not by_line or len(sides) > 1 or compression_of(head) or settings.encoding != "utf-8":
            return None
        if counted_in(stream, file, settings) != "line":
            return None
        next(blocks_of(stream, file, settings, 1 << 16), None)  # Refuses what is not of this format at all.
        borders = _line_borders(job, uncut, stream, file, len(codecs.BOM_UTF8) * head.startswith(codecs.BOM_UTF8))
        return [Piece(size=b - a, progress=b - a, start=a, stop=b) for a, b in pairwise(borders)]


def _size(job: Job, file: File, enough: int) -> int:
    """A file's inflated size, or any number above `enough`. Repetitive text shrinks a thousandfold."""
    with opened(job, file) as stream:
        head, chunks = peek(chunks_of(stream, 1 << 16), 16)
        if not (kind := compression_of(head)):
            return file.size
        size = 0
        with suppress(Unreadable):  # Reading it will tell what is wrong.
            for chunk in inflate(kind, chunks, BLOCK_SIZE):
                if (size := size + len(chunk)) > enough:
                    break
        return size


def _line_borders(job: Job, uncut: Shard, stream: BinaryIO, file: File, start: int) -> Iterator[int]:
    while start < file.size:
        yield start
        start = line_after(stream, start + piece_size(job, uncut, start))
    yield file.size


def line_after(stream: BinaryIO, offset: int) -> int:
    """Where the first line starts at or after an offset, which is above 0."""
    position = stream.seek(offset - 1)
    for chunk in chunks_of(stream, 1 << 16):
        if end := chunk.find(b"\n") + 1:
            return position + end
        position += len(chunk)
    return max(position, offset)


def _row_groups(job: Job, uncut: Shard, stream: BinaryIO) -> list[Piece] | None:
    from tokenmill.engine.sources.readers.parquet import Table

    try:
        table = Table(stream, uncut.settings)
    except Unreadable as error:
        raise refusal(uncut.label, error) from None
    sizes = [table.size(group) for group in range(table.groups)]
    total, pieces = sum(sizes), []
    if max(sizes, default=0) > 2 * (job.recipe.shard_size or max(2 * _SMALLEST, piece_size(job, uncut, total // 2))):
        return None
    start = offset = rows = size = 0
    for stop, group_size in enumerate(sizes, 1):
        size += group_size
        if size >= piece_size(job, uncut, offset) or stop == len(sizes):
            progress = uncut.progress * size // max(total, 1)
            pieces.append(
                Piece(size=size, progress=progress, start=start, stop=stop, lines_before=rows, counted_in="row")
            )
            rows += sum(map(table.rows, range(start, stop)))
            start, offset, size = stop, offset + size, 0
    return pieces or [uncut.piece]


def apportion(job: Job, uncut: Shard, shards: Iterable[Shard], quota: Quota | None, cuts: Cuts) -> Iterator[Shard]:
    """Tell each of a file's shards which of its documents the quota takes, and add them to `cuts.eligible`."""
    if quota is None:
        yield from shards
        return
    past_limit = progress = 0
    for shard in shards:
        here = structs.replace(quota, before=quota.before + cuts.eligible)
        records, eligible = count(job, shard, judged=not here.is_spent)
        cuts.eligible += eligible
        if here.is_spent:
            past_limit, progress = past_limit + records, progress + shard.progress
            release(job, shard)
        elif quota.population is not None:
            yield shard_of(uncut, structs.replace(shard.piece, quota=here), shard.spooled)
        elif eligible < (left := quota.take - here.before):
            yield shard
        else:
            yield shard_of(uncut, structs.replace(shard.piece, quota=Quota(left)), shard.spooled)
            if shard.settings.stops_at_limit:
                return
    if past_limit:
        yield shard_of(uncut, Piece(size=0, progress=progress, past_limit=past_limit))


@step("shard")
def count_all(job: Job, uncut: Shard) -> Cuts:
    """The first pass of a random sample, which must know how many documents there are."""
    return Cuts(eligible=count(job, uncut)[1], size=uncut.size)


def count(job: Job, shard: Shard, *, judged: bool = True) -> tuple[int, int]:
    """How many records a shard has, and how many of them count towards a quota."""
    total = eligible = 0
    for records in all_records(job, shard):
        total += len(records.lines) + len(records.rejects)
        eligible += count_eligible(records, shard.settings) if judged else 0
    return total, eligible
