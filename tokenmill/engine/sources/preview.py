"""Looking into sources without a build: samples, single records, and what is known already. Nothing is written."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from typing import BinaryIO

import numpy as np
from msgspec import structs

from tokenmill.engine.core.disk import read_checked
from tokenmill.engine.core.files import signature
from tokenmill.engine.filters.record_steps import chosen
from tokenmill.engine.recipe.job import Job
from tokenmill.engine.sharding.groups import uncut_shards
from tokenmill.engine.sharding.split import cuts_key, line_after, pieces_in_place, shard_of
from tokenmill.engine.sources.model import File, InputFile, Listing, Piece, Records, Shard
from tokenmill.engine.sources.opening import blocks_of, opened, position, refusal
from tokenmill.engine.sources.problems import Unreadable
from tokenmill.engine.sources.readers import TABLES, Batch
from tokenmill.engine.sources.reading import (
    all_records,
    joined,
    known_content_key,
    lines_before,
    parse_table,
    parse_text,
)
from tokenmill.engine.storage import notes

_CHUNK_SIZE = 1 << 14
_MAX_FILES, _MAX_SMALL_FILES, _MAX_WINDOWS = 8, 2_000, 8


@dataclass
class Sample:
    """Records from all over a source, after the rules on length and --subsample, but before any limit on number."""

    parts: list[tuple[Shard, Records]] = field(default_factory=list)
    """With the shard that their files and lines count from, for `locate`."""
    listed: float = 0
    """The bytes of the listed files that they account for. Scale by this to estimate the whole."""
    inflated: int = 0


def sample(job: Job, number: int, listing: Listing, size: int = 4 << 20) -> Sample:
    """About `size` bytes of records. A file that cannot be entered midway gives its start."""
    found = Sample()
    total = len(listing.files)
    usual_size = max(1, sum(file.size for file in listing.files) // total)
    count = min(total, max(_MAX_FILES, size // usual_size), _MAX_SMALL_FILES)
    for at in (step * total // count for step in range(count)):
        uncut = _single(job, number, listing, at)
        for shard in _windows(job, uncut, size // count):
            records, listed, inflated = _start_of(job, shard, size // count)
            found.parts += [(shard, each) for each in chosen(records, shard.settings, None)]
            found.listed += listed
            found.inflated += inflated
    return found


def _single(job: Job, number: int, listing: Listing, at: int) -> Shard:
    """One file of a source as a shard, read from its download if there is one."""
    uncut = next(uncut_shards(job, number, Listing(files=[listing.files[at]])))
    return structs.replace(uncut, first_file=at, files=[tuple(nearest_copy(job, side) for side in uncut.files[0])])


def nearest_copy(job: Job, file: File) -> File:
    if file.place == "local":
        return file
    from tokenmill.engine.sources.download import copy_of

    if not (path := copy_of(job, file)):
        return file
    return structs.replace(
        file, place="local", path=str(path), signature=signature(path) or "", size=path.stat().st_size
    )


def first_records(job: Job, number: int, file: File, size: int) -> list[Records]:
    """The records in about the first `size` bytes of a file that is not listed yet."""
    listing = Listing(files=[InputFile(name=file.name, size=file.size, signature=file.signature, sides=(file,))])
    return _start_of(job, next(uncut_shards(job, number, listing)), size)[0]


def _byte_ranges(job: Job, uncut: Shard) -> list[Piece]:
    """The pieces of a large file of lines that can be entered anywhere; otherwise none."""
    if any(side.place != "local" or side.format in TABLES for side in uncut.files[0]):
        return []
    return [piece for piece in pieces_in_place(job, uncut) or [] if piece.stop]


def _windows(job: Job, uncut: Shard, size: int) -> Iterator[Shard]:
    if uncut.size <= 2 * size or not (pieces := _byte_ranges(job, uncut)):
        yield uncut
        return
    stop = pieces[0].start
    with opened(job, uncut.files[0][0]) as stream:
        for window in range(_MAX_WINDOWS):
            start = max(stop, line_after(stream, uncut.size * window // _MAX_WINDOWS) if window else 0)
            if (stop := min(line_after(stream, start + size // _MAX_WINDOWS), uncut.size)) > start:
                yield shard_of(uncut, Piece(size=stop - start, progress=stop - start, start=start, stop=stop))


def _start_of(job: Job, shard: Shard, size: int) -> tuple[list[Records], float, int]:
    """A shard's first records, with the listed and the inflated bytes that they account for."""
    if shard.piece.stop:
        return list(all_records(job, shard)), shard.size, shard.size
    sides, settings = shard.files[0], shard.settings
    held: list[tuple[int, Batch]] = []
    inflated, listed = 0, float(shard.progress)
    with ExitStack() as stack:
        streams = [stack.enter_context(opened(job, side)) for side in sides]
        try:
            if sides[0].format in TABLES:
                batches = parse_table(sides[0].format, streams[0], settings, 0, None)
            else:
                blocks = [blocks_of(*each, settings, _CHUNK_SIZE) for each in zip(streams, sides, strict=True)]
                batches = parse_text(sides, blocks, settings)
            for batch in batches:
                held.append((0, batch))
                inflated += batch.size
                if inflated >= size and shard.size > size:
                    listed = _listed_bytes(shard, streams[0], batch.last_line, inflated)
                    break
        except Unreadable as error:
            raise refusal(position(sides[0], error.line), error) from None
    return [joined(held, settings)] if held else [], listed, inflated


def _listed_bytes(shard: Shard, stream: BinaryIO, rows: int, inflated: int) -> float:
    file = shard.files[0][0]
    if file.format == "parquet":
        from tokenmill.engine.sources.readers.parquet import Table

        return shard.progress * rows / Table(stream, shard.settings).file.metadata.num_rows
    if file.format == "arrow" and file.place == "local":
        from tokenmill.engine.sources.readers.arrow import count_rows

        return shard.progress * rows / count_rows(file.path)
    return min(stream.tell(), shard.progress or stream.tell())


def records_at(job: Job, number: int, listing: Listing, file: int, lines: list[int]) -> Records:
    """Those of a file's records that start at these lines."""
    uncut = _single(job, number, listing, file)
    wanted, held = np.array(lines, np.int64), []
    for shard, before in _shards_that_hold(job, uncut, wanted):
        with closing(all_records(job, shard)) as batches:
            for records in batches:
                kept = np.flatnonzero(np.isin(records.lines + before, wanted))
                held.append(([[column[at] for at in kept] for column in records.columns], records.lines[kept] + before))
                if records.last_line + before >= wanted.max():
                    break
    found = np.concatenate([np.zeros(0, np.int64), *(numbers for _, numbers in held)])
    columns = [[value for each, _ in held for value in each[at]] for at in range(uncut.settings.width)]
    return Records(columns, np.zeros(len(found), np.int64), found, int(wanted.max()))


def _shards_that_hold(job: Job, uncut: Shard, lines: np.ndarray) -> Iterator[tuple[Shard, int]]:
    """Each with the number of lines before it. Counting lines is far quicker than parsing them."""
    file = uncut.files[0][0]
    if not (pieces := _byte_ranges(job, uncut)):
        yield uncut, 0
    for piece in pieces:
        if (before := lines_before(file, piece.start)) >= lines.max():
            return
        if piece is pieces[-1] or ((lines > before) & (lines <= lines_before(file, piece.stop or 0))).any():
            yield shard_of(uncut, piece), before


def known_keys(job: Job, number: int, listing: Listing) -> Iterator[tuple[int, str | None]]:
    """For each shard: the listed bytes that it accounts for, and its content key if an earlier build noted it."""
    for uncut in uncut_shards(job, number, listing):
        pieces = read_checked(notes.path_of(job, cuts_key(job, uncut.identity, None)), list[Piece])
        if pieces is None or any(job.recipe.option(job.recipe.sources[number], n) for n in ("limit", "sample_size")):
            yield uncut.progress, None
        else:
            yield from ((piece.progress, known_content_key(job, shard_of(uncut, piece))) for piece in pieces)
