"""A sample of a source's records, for `plan`. Nothing is written."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from tokenmill.engine.filters import apply_record_steps
from tokenmill.engine.recipe.job import Job
from tokenmill.engine.sharding.groups import single_shard
from tokenmill.engine.sharding.split import ShardSettings, line_after, line_ranges, shard_of
from tokenmill.engine.sources.model import Listing, Piece, Records, Shard
from tokenmill.engine.sources.opening import opened
from tokenmill.engine.sources.reading import all_records, first_records

_MAX_FILES, _MAX_SMALL_FILES, _MAX_WINDOWS = 8, 2_000, 8


@dataclass
class Sample:
    """Records from all over a source, after its record steps, but before any limit on number."""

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
        uncut = single_shard(job, number, listing, at)
        for shard in _windows(ShardSettings.of(job), uncut, size // count):
            records, listed, inflated = _start_of(shard, size // count)
            found.parts += [(shard, batch) for batch in apply_record_steps(shard.steps, records)]
            found.listed += listed
            found.inflated += inflated
    return found


def _windows(settings: ShardSettings, uncut: Shard, size: int) -> Iterator[Shard]:
    if uncut.size <= 2 * size or not (pieces := line_ranges(settings, uncut)):
        yield uncut
        return
    stop = pieces[0].start
    with opened(uncut.download, uncut.files[0][0]) as stream:
        for window in range(_MAX_WINDOWS):
            start = max(stop, line_after(stream, uncut.size * window // _MAX_WINDOWS) if window else 0)
            if (stop := min(line_after(stream, start + size // _MAX_WINDOWS), uncut.size)) > start:
                yield shard_of(uncut, Piece(size=stop - start, progress=stop - start, start=start, stop=stop))


def _start_of(shard: Shard, size: int) -> tuple[list[Records], float, int]:
    """A shard's first records, with the listed and the inflated bytes that they account for."""
    if shard.piece.stop:
        return list(all_records(shard)), shard.size, shard.size
    records, inflated, stored = first_records(shard.download, shard.files[0], shard.settings, size)
    return records, shard.progress if stored is None else min(stored, shard.progress or stored), inflated
