"""One permutation of a whole stream: documents sorted by a random key drawn for their position in it.

Tokens are copied once, into sorted chunks. The last merge only refers to them, and happens as the output is written.
"""

from collections import defaultdict
from collections.abc import Iterable
from itertools import pairwise

import numpy as np

from tokenmill.engine.core.arrays import Array
from tokenmill.engine.core.documents import ORIGIN, Documents, position_draws
from tokenmill.engine.core.ledger import Ledger
from tokenmill.engine.core.runner import Runner
from tokenmill.engine.core.splits import SPLITS, Stream
from tokenmill.engine.core.step import step
from tokenmill.engine.recipe import Recipe
from tokenmill.engine.shaping.base import Batch, CorpusStep, batches, selected
from tokenmill.engine.shaping.external_sort import KeyRange, SortedChunk, external_sort, find, key_arrays
from tokenmill.engine.storage import indirect, store
from tokenmill.engine.storage.blockfile import BlockFile
from tokenmill.engine.storage.indirect import DocLocations
from tokenmill.engine.storage.slices import DocSlice, OpenSlice, Selection

CAPACITY = 1 << 27
"""Bytes per task."""

_SHUFFLE_DRAW = 2
_TOKENS_PER_CHUNK = 1 << 20


class Shuffle(CorpusStep, frozen=True):
    seed: int
    chat: bool

    @staticmethod
    def applies(recipe: Recipe) -> bool:
        return recipe.shuffle

    def run(self, runner: Runner, slices: Iterable[DocSlice], ledger: Ledger) -> Iterable[DocSlice]:
        chunks = defaultdict(list)
        for batch, chunk in runner.map(
            batches(
                slices,
                CAPACITY,
                lambda doc_slice: indirect.weigh(self, doc_slice.documents, doc_slice.tokens),
                by=lambda doc_slice: doc_slice.stream,
            ),
            lambda batch: sort_documents.call(f"{batch.slices[0].stream} from document {batch.first}", self, batch),
        ):
            chunks[batch.slices[0].stream].append(chunk)
        ranges = [
            (stream, keys)
            for stream in chunks
            for keys in external_sort(runner, "shuffle", self, chunks[stream], CAPACITY, merge=merge_documents).ranges()
        ]
        yield from selected(
            runner,
            ranges,
            lambda item: order_documents.call(f"{item[0]}, keys from {item[1].low:x}", self, *item),
            ledger,
        )


@step("shuffle", scope="build")
def sort_documents(settings: Shuffle, batch: Batch) -> SortedChunk:
    stream = batch.slices[0].stream
    seeds = settings.seed, _SHUFFLE_DRAW, SPLITS.index(stream.split), *stream.group.encode()
    keys = position_draws(batch.first, batch.documents, *seeds)
    order = np.argsort(keys)
    locations = DocLocations.in_order(
        [DocLocations.of(OpenSlice(settings, doc_slice)) for doc_slice in batch.slices], order
    )
    return _write_chunk(settings, store.scratch_key("shuffled", settings, batch), locations, keys[order])


@step("shuffle", scope="build")
def merge_documents(settings: Shuffle, wanted: KeyRange) -> SortedChunk:
    return _write_chunk(settings, store.scratch_key("shuffled", wanted), *_read_chunks(settings, wanted))


@step("shuffle", scope="build")
def order_documents(settings: Shuffle, stream: Stream, wanted: KeyRange) -> Selection:
    key = store.scratch_key("ordered", wanted)
    return indirect.write_indirect(settings, key, stream, _read_chunks(settings, wanted)[0])


def _write_chunk(settings: Shuffle, key: str, locations: DocLocations, keys: Array) -> SortedChunk:
    documents, starts = locations.documents, locations.starts
    offsets, lengths = documents.offsets, documents.lengths
    tokens, masks = {}, {}
    for index, mine in indirect.by_entry(locations.entry_index):
        spans = locations.entries[index], starts[mine], lengths[mine]
        tokens[index] = indirect.checked_tokens(settings, *spans)
        if settings.chat:
            masks[index] = indirect.checked_mask(settings, *spans)

    borders = np.flatnonzero(np.diff(offsets[:-1] // _TOKENS_PER_CHUNK, prepend=-1)).tolist()
    nothing = documents.take(np.arange(0))  # All documents go in with the first batch, which saves slicing them.
    with store.new_entry(settings, key) as entry:
        for first, stop in pairwise([*borders, len(documents)]):
            batch = np.empty(offsets[stop] - offsets[first], settings.dtype)
            mask = np.empty(len(batch), np.uint8) if masks else None
            for index, mine in indirect.by_entry(locations.entry_index[first:stop]):
                mine = mine + first
                targets = offsets[mine] - offsets[first]
                indirect.copy_tokens(tokens[index], starts[mine], lengths[mine], batch, targets)
                if mask is not None:
                    indirect.copy_mask(masks[index], starts[mine], lengths[mine], mask, targets)
            entry.add(documents if first == 0 else nothing, batch, mask)
        entry.arrays.update(key_arrays(keys), offsets=offsets, first_units=documents.first_units)
    return SortedChunk.of(settings, key, indirect.weigh(settings, len(documents), int(offsets[-1])))


def _read_chunks(settings: Shuffle, wanted: KeyRange) -> tuple[DocLocations, Array]:
    """A range's documents and keys, in key order."""
    parts, keys = zip(*(_read_chunk(settings, key, wanted) for key in wanted.chunks), strict=True)
    joined = np.concatenate(keys)
    order = np.argsort(joined)
    return DocLocations.in_order(parts, order), joined[order]


def _read_chunk(settings: Shuffle, key: str, wanted: KeyRange) -> tuple[DocLocations, Array]:
    chunk, columns = BlockFile(store.path_of(settings, key)), len(settings.columns)
    start, keys = find(chunk, wanted)
    stop = start + len(keys)
    first_units = chunk.part("first_units", "<i8", start, stop + 1)
    documents = Documents(
        chunk.part("origins", ORIGIN, start, stop),
        chunk.part("hashes", "<u8", 2 * start, 2 * stop).reshape(-1, 2),
        chunk.part("units", "<u4", columns * start, columns * stop).reshape(-1, columns),
        chunk.part("unit_lengths", "<u4", first_units[0], first_units[-1]),
    )
    return DocLocations.within(key, documents, chunk.part("offsets", "<i8", start, stop)), keys
