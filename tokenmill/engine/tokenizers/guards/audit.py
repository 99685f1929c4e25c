"""Compares a seeded sample of a shard's ids with the reference's."""

import heapq
import math
from collections.abc import Callable

import numpy as np
import xxhash

from tokenmill.engine.arrays import Array, Ragged
from tokenmill.engine.tokenizers.parts import encode_on_reference
from tokenmill.engine.tokenizers.references import Reference

SHARE_OF_BYTES = 0.001
# A fault in one document of a hundred escapes this many once in 23,000 builds.
TEXTS_A_BUILD = 1000
_LONGEST_WHOLE = 16 << 10
_WINDOW = 2 << 10


class Mismatch(Exception):
    """An engine's ids are not the reference's."""


class Audit:
    """Two samples: a fixed number of texts, each as likely as any other, and a share of the bytes."""

    def __init__(self, reference: Reference, encode: Callable[[bytes], Array], seed: str, share: float) -> None:
        self._reference, self._encode = reference, encode
        self._random = np.random.default_rng(xxhash.xxh3_64_intdigest(seed.encode()))
        self._quota = max(1, math.ceil(TEXTS_A_BUILD * min(share, 1)))
        self._drawn: list[tuple[float, bytes, bytes]] = []
        """A heap of the texts with the highest lots so far, and their ids. It fills whatever the shard's size."""
        self._owed = 0.0
        self.count = 0

    def observe(self, texts: list[bytes], lengths: Array, ids: Ragged) -> None:
        total = int(lengths.sum())
        self._owed += total * SHARE_OF_BYTES
        lots = self._random.random(len(texts))
        winners = np.flatnonzero(lots > (self._drawn[0][0] if len(self._drawn) == self._quota else -1))
        for index in winners[np.argsort(-lots[winners])[: self._quota]].tolist():
            if len(self._drawn) == self._quota:
                if lots[index] <= self._drawn[0][0]:
                    break
                self._owed += len(heapq.heappop(self._drawn)[1])
            if lengths[index] > _LONGEST_WHOLE:
                # Too large to hold on to.
                self._check_long(texts[index], ids[index])
                heapq.heappush(self._drawn, (lots[index], b"", b""))
            else:
                heapq.heappush(self._drawn, (lots[index], texts[index], ids[index].tobytes()))
                self._owed -= lengths[index]
        while self._owed > 0 and total:
            positions = self._random.integers(total, size=math.ceil(self._owed * len(texts) / total))
            chosen = np.unique(np.searchsorted(np.cumsum(lengths), positions, "right"))
            for index in chosen[lengths[chosen] > _LONGEST_WHOLE].tolist():
                self._check_long(texts[index], ids[index])
            chosen = chosen[lengths[chosen] <= _LONGEST_WHOLE]
            self._check([texts[index] for index in chosen.tolist()], [ids[index].tobytes() for index in chosen])
            self._owed -= lengths[chosen].sum()

    def finish(self) -> None:
        drawn, self._drawn = [entry for entry in self._drawn if entry[1] or entry[2]], []
        self._check([text for _, text, _ in drawn], [ids for _, _, ids in drawn])

    def _check(self, texts: list[bytes], ids: list[bytes]) -> None:
        expected = encode_on_reference(self._reference, texts)
        self.count += len(texts)
        if any(expected[index].tobytes() != found for index, found in enumerate(ids)):
            raise Mismatch

    def _check_long(self, text: bytes, ids: Array) -> None:
        """Check a long text's start, its end and a stretch between, each cut out at seams."""
        middle = int(self._random.integers(2 * _WINDOW, len(text) - 5 * _WINDOW))
        near = (_WINDOW, middle, middle + _WINDOW, len(text) - _WINDOW)
        seams = self._reference.seams
        cuts = [seams.find(text, position, position + _WINDOW) for position in near] if seams else []
        found = [cut for cut in cuts if cut is not None]
        if seams is None or len(found) < len(near):
            # Nothing says which ids belong to a stretch, so it is encoded again by itself.
            stretch = text[middle : middle + 3 * _WINDOW].decode(errors="ignore").encode()
            self._check([stretch], [self._encode(stretch).tobytes()])
            self._owed -= len(stretch)
            return
        windows = [text[: found[0]], text[found[1] + seams.skipped : found[2]], text[found[3] + seams.skipped :]]
        expected = self._reference.encode(windows)
        head, inside, tail = (expected[index].tobytes() for index in range(3))
        self.count += 1
        self._owed -= sum(map(len, windows))
        whole = ids.tobytes()
        if not (whole.startswith(head) and inside in whole and whole.endswith(tail)):
            raise Mismatch
