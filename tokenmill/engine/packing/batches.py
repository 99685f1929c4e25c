"""Pairs, or single texts, in batches of similar length. A row is one of them, padded to its batch's widths."""

import heapq
import math

import numpy as np

from tokenmill.engine.core.arrays import Array, kernel, offsets_of, ranges
from tokenmill.engine.core.documents import Documents, seeded_draws
from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.packing.base import Packing
from tokenmill.engine.packing.rows import Kind, Rows, added_spans, make_spans, side_by_side
from tokenmill.engine.packing.windows import OpenDocuments, OpenWindow
from tokenmill.engine.recipe.job import Job

_MULTIPLE = 8
_ORDER_DRAW = 0xBA7C4


class Batches(Packing, frozen=True):
    paired: bool
    added_bos: tuple[int | None, ...]
    tokens_in_batch: int
    seed: int

    by_line = adds_bos = drops_long = True

    def check(self, job: Job) -> None:
        for tokenizer in job.tokenizers:
            if tokenizer.bos is tokenizer.cls is job.recipe.bos is None and not tokenizer.prefix:
                raise TokenmillError(
                    f"The tokenizer {tokenizer.name} names no BOS or CLS to begin sentences with. Add --no-bos, "
                    "or for a SentencePiece model --sentencepiece-legacy to append one."
                )

    def _lengths(self, documents: Documents) -> tuple[Array, Array]:
        """Of each document's sides: as they are stored, and with their BOS."""
        stored = documents.column_lengths if self.paired else documents.lengths[:, None]
        return stored, stored + [token is not None for token in self.added_bos]

    def unfit(self, opened: OpenDocuments) -> dict[str, Array]:
        return {"larger_than_batch": self._lengths(opened.documents)[1].sum(axis=1) > self.tokens_in_batch}

    def plan(self, window: OpenWindow) -> Rows:
        documents, budget = window.documents, self.tokens_in_batch
        order, dropped = self.admit(window)
        stored, lengths = self._lengths(documents)
        order = order[_by_length(lengths[order], budget)]
        sizes = _split(_fill(lengths[order], budget), window.window.extra_batches)
        # NeMo shuffles only whole tars, so each must hold a mix of lengths.
        firsts = offsets_of(sizes)[:-1]
        mixed = np.argsort(seeded_draws(documents.hashes[order[firsts]], self.seed, _ORDER_DRAW), kind="stable")
        order, sizes = order[ranges(firsts[mixed], sizes[mixed])], sizes[mixed]

        columns = []
        starts = documents.offsets[order]
        for side, token in enumerate(self.added_bos):
            own, text = lengths[order, side], stored[order, side]
            missing = np.repeat(np.maximum.reduceat(own, offsets_of(sizes)[:-1]), sizes) - own
            if token is not None:
                columns.append(added_spans(Kind.MARK, token, 1, order, segment=side))
            columns.append(make_spans(starts, text, order, segment=side))
            columns.append(added_spans(Kind.PAD, self.tokenizers[side].pad, missing, order, segment=side))
            starts = starts + text
        return Rows(window, side_by_side(*columns), dropped, np.repeat(np.arange(len(sizes)), sizes))


def _by_length(lengths: Array, budget: int) -> Array:
    """An order in which neighbours are alike on both sides.

    It cuts the source lengths into strips, and runs up one strip's target lengths and down the next one's.
    """
    source, target = lengths[:, 0], lengths[:, -1]
    order = np.argsort(source << 24 | target, kind="stable")
    if lengths.shape[1] == 1:
        return order
    tokens = offsets_of(lengths.sum(axis=1)[order])
    strips = tokens[:-1] // max(1, math.isqrt(int(tokens[-1]) * budget))
    # Pairs of one source length stay in one strip, whose batches then need no padding on that side.
    strips = strips[np.searchsorted(source[order], source[order])]
    backwards = np.cumsum(np.diff(strips, prepend=0) > 0) % 2 == 1
    return order[np.argsort(strips << 24 | np.where(backwards, budget - target[order], target[order]), kind="stable")]


@kernel
def _fill(lengths: Array, budget: int) -> Array:
    """How many rows each batch takes: as many as fit, rounded down to a multiple."""
    sizes = np.empty(len(lengths), np.int64)
    start = count = 0
    while start < len(lengths):
        size = source = target = 0
        while start + size < len(lengths):
            source = max(source, lengths[start + size, 0])
            if lengths.shape[1] > 1:
                target = max(target, lengths[start + size, 1])
            if (size + 1) * max(source + target, 1) > budget:
                break
            size += 1
        sizes[count] = size if size < _MULTIPLE else size - size % _MULTIPLE
        start += sizes[count]
        count += 1
    return sizes[:count]


def _split(sizes: Array, times: int) -> Array:
    """Halve the batch with the most rows, again and again, keeping to the multiple while that is possible."""
    if not times:
        return sizes
    heap = sorted(zip((-sizes).tolist(), offsets_of(sizes).tolist(), strict=False))
    for _ in range(times):
        negative, start = heapq.heappop(heap)
        size = -negative
        head = size // (2 * _MULTIPLE) * _MULTIPLE or size // 2
        heapq.heappush(heap, (-head, start))
        heapq.heappush(heap, (head - size, start + head))
    return np.diff([*sorted(start for _, start in heap), sizes.sum()])


PACKING = Batches
