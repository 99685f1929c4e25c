"""One permutation of a whole stream: documents sorted by a random key drawn for their place in it.

Tokens are copied once, into piles. The last merge only refers to them, and happens as the output is written.
"""

from itertools import pairwise

import numpy as np

from tokenmill.engine.core.arrays import Array
from tokenmill.engine.core.documents import ORIGIN, Documents
from tokenmill.engine.recipe.job import Job
from tokenmill.engine.shaping.external_sort import (
    Batch,
    KeyRange,
    Piled,
    find,
    key_arrays,
    position_draws,
    read_slice,
    scratch_key,
)
from tokenmill.engine.storage import indirect, store
from tokenmill.engine.storage.blockfile import BlockFile
from tokenmill.engine.storage.indirect import DocLocations
from tokenmill.engine.storage.slices import SPLITS, OpenSlice, Selection, Stream

CAPACITY = 1 << 27
"""Bytes per task."""

_SHUFFLE_DRAW = 2
_TOKENS_PER_CHUNK = 1 << 20


def pile_documents(job: Job, batch: Batch) -> Piled:
    stream, seed = batch.runs[0].stream, job.recipe.seed
    keys = position_draws(
        batch.first, batch.documents, seed, _SHUFFLE_DRAW, SPLITS.index(stream.split), *stream.group.encode()
    )
    order = np.argsort(keys)
    located = DocLocations.in_order([DocLocations.of(OpenSlice(job, run)) for run in batch.runs], order)
    return _write_pile(job, scratch_key("shuffled", batch, seed), located, keys[order])


def merge_documents(job: Job, stretch: KeyRange) -> Piled:
    return _write_pile(job, scratch_key("shuffled", stretch), *_read_piles(job, stretch))


def weave_documents(job: Job, stream: Stream, stretch: KeyRange) -> Selection:
    return indirect.weave(job, scratch_key("woven", stretch), stream, _read_piles(job, stretch)[0])


def _write_pile(job: Job, key: str, located: DocLocations, keys: Array) -> Piled:
    documents, starts = located.documents, located.starts
    offsets, lengths = documents.offsets, documents.lengths
    tokens, masks = {}, {}
    for holder, mine in indirect.by_entry(located.holders):
        spans = located.entries[holder], starts[mine], lengths[mine]
        tokens[holder] = indirect.checked_tokens(job, *spans)
        if job.recipe.chat:
            masks[holder] = indirect.checked_mask(job, *spans)

    borders = np.flatnonzero(np.diff(offsets[:-1] // _TOKENS_PER_CHUNK, prepend=-1)).tolist()
    nothing = documents.take(np.arange(0))  # All documents go in with the first piece, which saves slicing them.
    with store.new_entry(job, key) as entry:
        for first, stop in pairwise([*borders, len(documents)]):
            piece = np.empty(offsets[stop] - offsets[first], job.dtype)
            mask = np.empty(len(piece), np.uint8) if masks else None
            for holder, mine in indirect.by_entry(located.holders[first:stop]):
                mine = mine + first
                targets = offsets[mine] - offsets[first]
                indirect.copy_tokens(tokens[holder], starts[mine], lengths[mine], piece, targets)
                if mask is not None:
                    indirect.copy_mask(masks[holder], starts[mine], lengths[mine], mask, targets)
            entry.add(documents if first == 0 else nothing, piece, mask)
        entry.arrays.update(key_arrays(keys), offsets=offsets, first_units=documents.first_units)
    return Piled.of(job, key)


def _read_piles(job: Job, stretch: KeyRange) -> tuple[DocLocations, Array]:
    """A stretch's documents and keys, in key order."""
    parts, keys = zip(*(_read_pile(job, key, stretch) for key in stretch.piles), strict=True)
    joined = np.concatenate(keys)
    order = np.argsort(joined)
    return DocLocations.in_order(parts, order), joined[order]


def _read_pile(job: Job, key: str, stretch: KeyRange) -> tuple[DocLocations, Array]:
    pile, columns = BlockFile(store.path_of(job, key)), len(job.recipe.columns)
    start, keys = find(pile, stretch)
    stop = start + len(keys)
    first_units = read_slice(pile, "first_units", "<i8", start, stop + 1)
    documents = Documents(
        read_slice(pile, "origins", ORIGIN, start, stop),
        read_slice(pile, "hashes", "<u8", 2 * start, 2 * stop).reshape(-1, 2),
        read_slice(pile, "units", "<u4", columns * start, columns * stop).reshape(-1, columns),
        read_slice(pile, "unit_lengths", "<u4", first_units[0], first_units[-1]),
    )
    return DocLocations.within(key, documents, read_slice(pile, "offsets", "<i8", start, stop)), keys
