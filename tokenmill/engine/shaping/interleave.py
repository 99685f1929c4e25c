"""Spread every source evenly over a mix, each in its own order, so that any stretch has the mix's shares.

Documents are sorted by how far through their source's tokens their middle lies.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache, partial

import numpy as np
from msgspec import Struct

from tokenmill.engine.core.arrays import offsets_of
from tokenmill.engine.core.ledger import Ledger
from tokenmill.engine.core.runner import Runner
from tokenmill.engine.core.splits import Stream
from tokenmill.engine.core.step import step
from tokenmill.engine.shaping import external_sort
from tokenmill.engine.shaping.base import selected
from tokenmill.engine.storage.indirect import DocLocations, weigh, write_indirect
from tokenmill.engine.storage.slices import DocSlice, OpenSlice, Selection
from tokenmill.engine.storage.store import StoreSettings, scratch_key

CAPACITY = 1 << 26
"""Bytes per task."""


class PlacedSlice(Struct, frozen=True):
    doc_slice: DocSlice
    before: int
    total: int
    """Its source's tokens before it, and in all."""


class MixSection(Struct):
    """One of `count` equal parts of the mix, with the slices that may reach into it."""

    stream: Stream
    number: int
    count: int
    members: list[PlacedSlice]


def interleaved(runner: Runner, settings: StoreSettings, sources: Sequence[Sequence[DocSlice]]) -> Iterator[DocSlice]:
    return selected(
        runner,
        _sections(settings, sources),
        lambda section: interleave.call(f"interleave {section.stream} section {section.number}", settings, section),
        Ledger(),
    )


def _sections(settings: StoreSettings, sources: Sequence[Sequence[DocSlice]]) -> list[MixSection]:
    weight = sum(weigh(settings, doc_slice.documents, doc_slice.tokens) for slices in sources for doc_slice in slices)
    count = max(-(-weight // CAPACITY), -(-sum(map(len, sources)) // external_sort.FAN_IN))
    parts = [MixSection(sources[0][0].stream, number, count, []) for number in range(count)]
    for slices in sources:
        before, total = 0, max(1, sum(doc_slice.tokens for doc_slice in slices))
        for doc_slice in slices:
            first, last = (min(int(at / total * count), count - 1) for at in (before, before + doc_slice.tokens))
            for part in parts[first : last + 1]:
                part.members.append(PlacedSlice(doc_slice, before, total))
            before += doc_slice.tokens
    return parts


@step("mix", scope="build")
def interleave(settings: StoreSettings, section: MixSection) -> Selection:
    # The epochs of a small source are one doc_slice, over and over.
    open_slice = lru_cache(maxsize=1)(partial(OpenSlice, settings))
    parts, keys = [], []
    for member in section.members:
        opened = open_slice(member.doc_slice)
        lengths = opened.lengths
        middles = (member.before + offsets_of(lengths)[:-1] + lengths / 2) / member.total
        numbers = np.minimum((middles * section.count).astype(np.int64), section.count - 1)
        mine = slice(*numbers.searchsorted([section.number, section.number + 1]))
        parts.append(DocLocations.of(opened, mine))
        keys.append(middles[mine].copy())
    locations = DocLocations.in_order(parts, np.argsort(np.concatenate(keys), kind="stable"))
    return write_indirect(settings, scratch_key("mixed", section), section.stream, locations)
