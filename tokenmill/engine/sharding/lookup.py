"""Finding single records again, by their lines."""

from collections.abc import Iterator
from contextlib import closing

import numpy as np

from tokenmill.engine.core.arrays import Array
from tokenmill.engine.filters import apply_record_steps
from tokenmill.engine.recipe.job import Job
from tokenmill.engine.sharding.groups import single_shard
from tokenmill.engine.sharding.split import ShardSettings, line_ranges, shard_of
from tokenmill.engine.sources.model import Listing, Records, Shard
from tokenmill.engine.sources.reading import all_records, lines_before


def records_at(job: Job, source: int, listing: Listing, file: int, lines: list[int]) -> Records:
    """Those of a file's records that start at these lines, as the record steps leave them."""
    uncut = single_shard(job, source, listing, file)
    wanted, found = np.array(lines, np.int64), Records.empty(uncut.settings.width)
    for shard, before in _shards_that_hold(ShardSettings.of(job), uncut, wanted):
        with closing(all_records(shard)) as batches:
            for records in batches:
                records.lines += before
                records.keep(np.isin(records.lines, wanted))
                found.columns = [old + new for old, new in zip(found.columns, records.columns, strict=True)]
                found.lines = np.concatenate([found.lines, records.lines])
                if records.last_line + before >= wanted.max():
                    break
    found.files = np.zeros_like(found.lines)
    return next(apply_record_steps(uncut.steps, [found]))


def _shards_that_hold(settings: ShardSettings, uncut: Shard, lines: Array) -> Iterator[tuple[Shard, int]]:
    """Each with the number of lines before it. Counting lines is far quicker than parsing them."""
    file = uncut.files[0][0]
    if not (pieces := line_ranges(settings, uncut)):
        yield uncut, 0
    for piece in pieces:
        if (before := lines_before(file, piece.start)) >= lines.max():
            return
        if piece is pieces[-1] or ((lines > before) & (lines <= lines_before(file, piece.stop or 0))).any():
            yield shard_of(uncut, piece), before
