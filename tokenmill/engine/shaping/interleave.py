"""Spread every source evenly over a mix, each in its own order, so that any stretch has the mix's shares.

Documents are sorted by how far through their source's tokens their middle lies.
"""

from collections.abc import Sequence
from functools import lru_cache, partial

import numpy as np
from msgspec import Struct

from tokenmill.engine.core.arrays import offsets_of
from tokenmill.engine.recipe.job import Job
from tokenmill.engine.shaping.external_sort import FAN_IN, scratch_key
from tokenmill.engine.storage.indirect import DocLocations, weave, weigh
from tokenmill.engine.storage.slices import DocSlice, OpenSlice, Selection, Stream

CAPACITY = 1 << 26
"""Bytes per task."""


class Placed(Struct, frozen=True):
    run: DocSlice
    before: int
    total: int
    """Its source's tokens before it, and in all."""


class Section(Struct):
    """One of `count` equal parts of the mix, with the runs that may reach into it."""

    stream: Stream
    number: int
    count: int
    members: list[Placed]


def sections(job: Job, sources: Sequence[Sequence[DocSlice]]) -> list[Section]:
    weight = sum(weigh(job, run) for runs in sources for run in runs)
    count = max(-(-weight // CAPACITY), -(-sum(map(len, sources)) // FAN_IN))
    parts = [Section(sources[0][0].stream, number, count, []) for number in range(count)]
    for runs in sources:
        before, total = 0, max(1, sum(run.tokens for run in runs))
        for run in runs:
            first, last = (min(int(at / total * count), count - 1) for at in (before, before + run.tokens))
            for part in parts[first : last + 1]:
                part.members.append(Placed(run, before, total))
            before += run.tokens
    return parts


def interleave(job: Job, section: Section) -> Selection:
    # The epochs of a small source are one run, over and over.
    open_run = lru_cache(maxsize=1)(partial(OpenSlice, job))
    parts, keys = [], []
    for member in section.members:
        opened = open_run(member.run)
        lengths = opened.lengths
        middles = (member.before + offsets_of(lengths)[:-1] + lengths / 2) / member.total
        numbers = np.minimum((middles * section.count).astype(np.int64), section.count - 1)
        mine = slice(*numbers.searchsorted([section.number, section.number + 1]))
        parts.append(DocLocations.of(opened, mine))
        keys.append(middles[mine].copy())
    located = DocLocations.in_order(parts, np.argsort(np.concatenate(keys), kind="stable"))
    return weave(job, scratch_key("mixed", section), section.stream, located)
