"""Cutting a file into pieces that workers read where they lie. Any other large file goes through spool.py."""

import codecs
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any, BinaryIO, Self

from msgspec import field, structs

from tokenmill.engine.core.files import key_of
from tokenmill.engine.core.step import StepResult, step
from tokenmill.engine.filters import count_eligible
from tokenmill.engine.recipe.job import Job
from tokenmill.engine.recipe.settings import Settings
from tokenmill.engine.sources.model import File, Piece, Quota, Shard
from tokenmill.engine.sources.opening import opened, opened_sides
from tokenmill.engine.sources.problems import Unreadable, refusal
from tokenmill.engine.sources.readers import reader_named
from tokenmill.engine.sources.readers.compression import inflate
from tokenmill.engine.sources.readers.streams import BLOCK_SIZE, chunks_of, compression_in
from tokenmill.engine.sources.reading import all_records, release
from tokenmill.engine.storage import notes

_SMALLEST, _LARGEST = 8 << 20, 128 << 20
_LARGEST_OF_SHORT_RECORDS = 32 << 20
"""A worker holds some bytes for each document of its shard."""


class ShardSettings(Settings, frozen=True):
    """How files are cut. How their records are read is part of each `Shard`."""

    shard_size: int
    """0 lets pieces grow with their file."""

    @classmethod
    def of(cls, job: Job, /, **derived: Any) -> Self:
        return super().of(job, shard_size=int(job.recipe.shard_size or 0))


class Cuts(StepResult):
    pieces: list[Piece] = field(default_factory=list)
    needs_spool: bool = False
    eligible: int = 0
    """Under a quota: how many of its documents count towards it."""


def piece_size(settings: ShardSettings, shard: Shard, offset: int) -> int:
    """The size of the piece that starts at an offset. Appending to a file moves none of its earlier borders."""
    short = shard.settings.paired or reader_named(shard.files[0][0].format).has_short_records
    return settings.shard_size or min(max(_SMALLEST, offset // 4), _LARGEST_OF_SHORT_RECORDS if short else _LARGEST)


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


def cuts_key(settings: ShardSettings, identity: str, quota: Quota | None = None) -> str:
    return key_of(identity, settings.identity, quota)


def cuts_note(settings: ShardSettings, uncut: Shard, quota: Quota | None = None) -> Path:
    """Where a file's pieces are noted, for `plan` and for later groupings."""
    return notes.path_of(settings.folders, cuts_key(settings, uncut.identity, quota))


@step("shard")
def cut_file(settings: ShardSettings, uncut: Shard, quota: Quota | None) -> Cuts:
    pieces = pieces_in_place(settings, uncut)
    if pieces is None:
        return Cuts(needs_spool=True)
    cuts = Cuts(size=uncut.size)
    shards = (shard_of(uncut, piece) for piece in pieces)
    cuts.pieces = [shard.piece for shard in apportion(uncut, shards, quota, cuts)]
    notes.remember(note := cuts_note(settings, uncut, quota), cuts.pieces)
    # Naming the note keeps it in the cache, and so keeps a small file out of later groups.
    cuts.signatures = settings.folders.signatures(note)
    return cuts


def pieces_in_place(settings: ShardSettings, uncut: Shard) -> list[Piece] | None:
    """The pieces of a local file or group, or None if it is too large to read whole and cannot be entered midway."""
    sides, first_size = uncut.files[0], piece_size(settings, uncut, 0)
    reader = reader_named(sides[0].format)
    if len(uncut.files) > 1 or reader.is_one_document(uncut.settings):
        return [uncut.piece]
    with opened_sides(uncut.download, sides[:1], uncut.settings) as file:
        try:
            if (groups := reader.row_groups(file)) is not None:
                return _by_row_groups(settings, uncut, groups)
        except Unreadable as error:
            raise refusal(uncut.label, error) from None
        if uncut.size <= first_size and (size := sum(_size(uncut, side, first_size) for side in sides)) <= first_size:
            return [structs.replace(uncut.piece, size=size)]
        stream = file.streams[0]
        if not reader.is_line_based(uncut.settings) or len(sides) > 1 or uncut.settings.encoding != "utf-8":
            return None
        if compression_in(stream) or reader.counted_in(file) != "line":
            return None
        next(reader.portions(file, 1 << 16), None)  # Refuses what is not of this format at all.
        borders = _line_borders(settings, uncut, stream)
        return [Piece(size=b - a, progress=b - a, start=a, stop=b) for a, b in pairwise(borders)]


def line_ranges(settings: ShardSettings, uncut: Shard) -> list[Piece]:
    """The pieces of a large file of lines that can be entered anywhere; otherwise none."""
    if uncut.remote_files or not reader_named(uncut.files[0][0].format).is_line_based(uncut.settings):
        return []
    return [piece for piece in pieces_in_place(settings, uncut) or [] if piece.stop]


def _size(uncut: Shard, file: File, enough: int) -> int:
    """A file's inflated size, or any number above `enough`. Repetitive text shrinks a thousandfold."""
    with opened(uncut.download, file) as stream:
        if not (kind := compression_in(stream)):
            return file.size
        size = 0
        with suppress(Unreadable):  # Reading it will tell what is wrong.
            for chunk in inflate(kind, chunks_of(stream, 1 << 16), BLOCK_SIZE):
                if (size := size + len(chunk)) > enough:
                    break
        return size


def _line_borders(settings: ShardSettings, uncut: Shard, stream: BinaryIO) -> Iterator[int]:
    stream.seek(0)
    start = len(codecs.BOM_UTF8) if stream.read(len(codecs.BOM_UTF8)) == codecs.BOM_UTF8 else 0
    while start < (size := uncut.files[0][0].size):
        yield start
        start = line_after(stream, start + piece_size(settings, uncut, start))
    yield size


def line_after(stream: BinaryIO, offset: int) -> int:
    """Where the first line starts at or after an offset, which is above 0."""
    position = stream.seek(offset - 1)
    for chunk in chunks_of(stream, 1 << 16):
        if end := chunk.find(b"\n") + 1:
            return position + end
        position += len(chunk)
    return max(position, offset)


def _by_row_groups(settings: ShardSettings, uncut: Shard, groups: list[tuple[int, int]]) -> list[Piece] | None:
    sizes = [size for size, _ in groups]
    total, pieces = sum(sizes), []
    if max(sizes, default=0) > 2 * (settings.shard_size or max(2 * _SMALLEST, piece_size(settings, uncut, total // 2))):
        return None
    start = offset = rows = size = 0
    for stop, group_size in enumerate(sizes, 1):
        size += group_size
        if size >= piece_size(settings, uncut, offset) or stop == len(sizes):
            progress = uncut.progress * size // max(total, 1)
            pieces.append(
                Piece(size=size, progress=progress, start=start, stop=stop, lines_before=rows, counted_in="row")
            )
            rows += sum(count for _, count in groups[start:stop])
            start, offset, size = stop, offset + size, 0
    return pieces or [uncut.piece]


def apportion(uncut: Shard, shards: Iterable[Shard], quota: Quota | None, cuts: Cuts) -> Iterator[Shard]:
    """Tell each of a file's shards which of its documents the quota takes, and add them to `cuts.eligible`.

    Say the limit is 25, and four shards have 10 documents each. The first two stay as they are, and the third gets a
    quota of 5. The fourth is never tokenized: a last, empty shard carries the count of its records to the ledger.
    """
    if quota is None:
        yield from shards
        return
    past_limit = progress = 0
    for shard in shards:
        here = structs.replace(quota, before=quota.before + cuts.eligible)
        records, eligible = _count(shard, judged=not here.is_spent)
        cuts.eligible += eligible
        if here.is_spent:
            past_limit, progress = past_limit + records, progress + shard.progress
            release(shard)
        elif quota.population is not None:
            yield shard_of(uncut, structs.replace(shard.piece, quota=here), shard.spooled)
        elif eligible < (left := quota.take - here.before):
            yield shard
        else:
            yield shard_of(uncut, structs.replace(shard.piece, quota=Quota(left, stops=quota.stops)), shard.spooled)
            if quota.stops:
                return
    if past_limit:
        yield shard_of(uncut, Piece(size=0, progress=progress, past_limit=past_limit))


@step("shard")
def count_all(uncut: Shard) -> Cuts:
    """The first pass of a random sample, which must know how many documents there are."""
    return Cuts(eligible=_count(uncut)[1], size=uncut.size)


def _count(shard: Shard, *, judged: bool = True) -> tuple[int, int]:
    """How many records a shard has, and how many of them count towards a quota."""
    total = eligible = 0
    for records in all_records(shard):
        total += len(records.lines) + len(records.rejects)
        eligible += count_eligible(shard.steps, records) if judged else 0
    return total, eligible
