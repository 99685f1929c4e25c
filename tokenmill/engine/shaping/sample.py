"""A random sample of a source, of whole documents, that comes as close to a number of tokens as it can.

Every document draws a key. Tasks add up the tokens in each bucket of keys, and the flow takes whole buckets.
If those are too coarse, the next round looks into one more bucket.
"""

from collections.abc import Iterator

import numpy as np
from msgspec import Struct

from tokenmill.engine.core.arrays import Array
from tokenmill.engine.core.step import StepResult
from tokenmill.engine.packing.fitting import written_lengths
from tokenmill.engine.recipe.job import Job
from tokenmill.engine.shaping.external_sort import Batch, position_draws
from tokenmill.engine.storage.slices import OpenSlice, Selection

CAPACITY = 1 << 20
"""Documents per task."""

_SAMPLE_DRAW = 3
_BITS = 12
_BUCKETS = 1 << _BITS
_MAX_ROUNDS = 64 // _BITS
_CLOSE_ENOUGH = 1e-4
_WORTH_OVERSHOOTING = 1e-3


class Round(Struct, frozen=True):
    taken: bytes
    """One bit for each bucket."""
    opened: int | None
    """The bucket that the next round divides."""


class Survey(StepResult):
    bucket_documents: list[int]
    bucket_tokens: list[int]


class Sampler:
    def __init__(self, quota: int) -> None:
        self._quota = self._missing = quota
        self.rounds: tuple[Round, ...] = ()
        self._totals = np.zeros((2, _BUCKETS), np.int64)

    @property
    def done(self) -> bool:
        return bool(self.rounds) and self.rounds[-1].opened is None

    def add(self, survey: Survey) -> None:
        self._totals += [survey.bucket_documents, survey.bucket_tokens]

    def end_round(self) -> None:
        documents, tokens = self._totals
        taken = np.zeros(_BUCKETS, bool)
        for bucket, size in enumerate(tokens.tolist()):
            if self._missing and size <= self._missing:
                taken[bucket] = True
                self._missing -= size
        left = np.flatnonzero(~taken & (documents > 0))
        divisible = left[documents[left] > 1]
        opened = None
        if self._missing > self._quota * _CLOSE_ENOUGH and len(divisible) and len(self.rounds) + 1 < _MAX_ROUNDS:
            opened = int(divisible[0])
        elif self._missing > self._quota * _WORTH_OVERSHOOTING and len(left):
            smallest = left[tokens[left].argmin()]
            taken[smallest] = tokens[smallest] < 2 * self._missing
        self.rounds += (Round(np.packbits(taken).tobytes(), opened),)
        self._totals[:] = 0


def survey(job: Job, batch: Batch, rounds: tuple[Round, ...]) -> Survey:
    documents, tokens = np.zeros((2, _BUCKETS), np.int64)
    for opened, keys in _with_keys(job, batch):
        undecided = _decide(keys, rounds)[1]
        buckets = _buckets(keys[undecided], len(rounds))
        documents += np.bincount(buckets, minlength=_BUCKETS)
        tokens += np.bincount(buckets, written_lengths(job, opened)[undecided], _BUCKETS).astype(np.int64)
    return Survey(bucket_documents=documents.tolist(), bucket_tokens=tokens.tolist())


def take_sample(job: Job, batch: Batch, rounds: tuple[Round, ...]) -> Selection:
    runs, tokens = [], 0
    for opened, keys in _with_keys(job, batch):
        taken = _decide(keys, rounds)[0]
        runs.append(opened.narrowed(taken))
        tokens += int(written_lengths(job, opened)[taken].sum())
    chosen = Selection.of(job, runs, {})
    chosen.tokens = tokens
    return chosen


def _with_keys(job: Job, batch: Batch) -> Iterator[tuple[OpenSlice, Array]]:
    first = batch.first
    for run in batch.runs:
        yield OpenSlice(job, run), position_draws(first, run.documents, job.recipe.seed, _SAMPLE_DRAW, run.base[0])
        first += run.documents


def _buckets(keys: Array, depth: int) -> Array:
    return (keys >> np.uint64(_BITS * depth)).astype(np.int64) & (_BUCKETS - 1)


def _decide(keys: Array, rounds: tuple[Round, ...]) -> tuple[Array, Array]:
    """Which keys these rounds take, and which they leave to the next."""
    taken, undecided = np.zeros(len(keys), bool), np.ones(len(keys), bool)
    for depth, each in enumerate(rounds):
        buckets = _buckets(keys, depth)
        taken |= undecided & np.unpackbits(np.frombuffer(each.taken, np.uint8)).view(bool)[buckets]
        undecided &= buckets == each.opened if each.opened is not None else False
    return taken, undecided
