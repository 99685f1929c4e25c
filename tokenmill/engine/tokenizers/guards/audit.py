"""Compares a seeded sample of a shard's ids with the reference's."""

import heapq
import math
from collections.abc import Callable

import numpy as np
import xxhash

from tokenmill.engine.core.arrays import Array, Ragged
from tokenmill.engine.tokenizers.parts import encode_on_reference
from tokenmill.engine.tokenizers.references import Reference

SHARE_OF_BYTES = 0.001
# A fault in one document of a hundred escapes this many once in 23,000 builds.
TEXTS_PER_BUILD = 1000
_MAX_WHOLE_TEXT = 16 << 10
_WINDOW = 2 << 10
_SEARCH_SIZE = 1 << 20
# The reference is twice as fast once its tables are in the processor's cache.
_BYTES_PER_CHECK = 1 << 18


class Mismatch(Exception):
    """An engine's ids are not the reference's."""


class Audit:
    """Two samples: a fixed number of texts, each as likely as any other, and a share of the bytes."""

    def __init__(self, reference: Reference, encode: Callable[[bytes], Array], seed: str, share: float) -> None:
        self._reference, self._encode = reference, encode
        self._random = np.random.default_rng(xxhash.xxh3_64_intdigest(seed.encode()))
        self._quota = max(1, math.ceil(TEXTS_PER_BUILD * min(share, 1)))
        self._drawn: list[tuple[float, bytes, bytes]] = []
        """A heap of the texts with the highest draws so far, and their ids. It fills whatever the shard's size."""
        self._waiting: list[tuple[bytes, bytes]] = []
        self._waiting_size = 0
        self._owed = 0.0
        """Bytes by which the sample falls short of its share."""
        self.count = 0

    def observe(self, texts: list[bytes], lengths: Array, ids: Ragged) -> None:
        self._draw_texts(texts, lengths, ids)
        self._draw_bytes(texts, lengths, ids)
        if self._waiting_size > _BYTES_PER_CHECK:
            self._check_waiting()

    def finish(self) -> None:
        self._waiting += [(text, ids) for _, text, ids in self._drawn if text or ids]
        self._drawn = []
        self._check_waiting()

    def _draw_texts(self, texts: list[bytes], lengths: Array, ids: Ragged) -> None:
        draws = self._random.random(len(texts))
        highest = np.flatnonzero(draws > (self._drawn[0][0] if len(self._drawn) == self._quota else -1))
        for index in highest[np.argsort(-draws[highest])[: self._quota]].tolist():
            if len(self._drawn) == self._quota:
                if draws[index] <= self._drawn[0][0]:
                    break
                self._owed += len(heapq.heappop(self._drawn)[1])
            if lengths[index] > _MAX_WHOLE_TEXT:
                # Too large to hold on to.
                self._check_long(texts[index], ids[index])
                heapq.heappush(self._drawn, (draws[index], b"", b""))
            else:
                heapq.heappush(self._drawn, (draws[index], texts[index], ids[index].tobytes()))
                self._owed -= lengths[index]

    def _draw_bytes(self, texts: list[bytes], lengths: Array, ids: Ragged) -> None:
        total = int(lengths.sum())
        self._owed += total * SHARE_OF_BYTES
        while self._owed > 0 and total:
            positions = self._random.integers(total, size=math.ceil(self._owed * len(texts) / total))
            for index in sorted(set(np.searchsorted(np.cumsum(lengths), positions, "right").tolist())):
                if lengths[index] > _MAX_WHOLE_TEXT:
                    self._check_long(texts[index], ids[index])
                else:
                    self._queue(texts[index], ids[index])

    def _queue(self, text: bytes, ids: Array) -> None:
        self._waiting.append((text, ids.tobytes()))
        self._waiting_size += len(text)
        self._owed -= len(text)

    def _check_waiting(self) -> None:
        waiting, self._waiting, self._waiting_size = self._waiting, [], 0
        expected = encode_on_reference(self._reference, [text for text, _ in waiting])
        self.count += len(waiting)
        if any(expected[index].tobytes() != ids for index, (_, ids) in enumerate(waiting)):
            raise Mismatch

    def _check_long(self, text: bytes, ids: Array) -> None:
        """Check a long text's start, its end and a window between, each cut out at seams."""
        middle = int(self._random.integers(2 * _WINDOW, len(text) - 5 * _WINDOW))
        near = (_WINDOW, middle, middle + _WINDOW, len(text) - _WINDOW)
        seams = self._reference.seams
        cuts = [seams.find(text, position, position + _WINDOW) for position in near] if seams else []
        found = [cut for cut in cuts if cut is not None]
        if seams is None or len(found) < len(near):
            # Nothing says which ids belong to a window, so it is encoded again by itself.
            window = text[middle : middle + 3 * _WINDOW].decode(errors="ignore").encode()
            self._queue(window, self._encode(window))
            return
        windows = [text[: found[0]], text[found[1] + seams.skipped : found[2]], text[found[3] + seams.skipped :]]
        expected = self._reference.encode(windows)
        head, inside, tail = (expected[index].tobytes() for index in range(3))
        self.count += 1
        self._owed -= sum(map(len, windows))
        whole = ids.view(np.uint8).data
        # Searched a piece at a time, since a copy of all the ids may be very large.
        starts = range(0, len(whole) + 1, _SEARCH_SIZE)
        pieces = (whole[start : start + _SEARCH_SIZE + len(inside)].tobytes() for start in starts)
        ends_match = whole[: len(head)] == head and whole[len(whole) - len(tail) :] == tail
        if not (ends_match and any(inside in piece for piece in pieces)):
            raise Mismatch
