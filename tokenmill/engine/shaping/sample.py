"""A random sample of a source, of whole documents, that comes as close to a number of tokens as it can.

Every document draws a key. Tasks add up the tokens in each bucket of keys, and the flow takes whole buckets.
If those are too coarse, the next round looks into one more bucket.
"""

from collections.abc import Iterable, Iterator

import numpy as np
from msgspec import Struct

from tokenmill.engine.core.arrays import Array
from tokenmill.engine.core.documents import position_draws
from tokenmill.engine.core.runner import Runner
from tokenmill.engine.core.step import Call, StepResult, step
from tokenmill.engine.shaping.base import Batch, batches
from tokenmill.engine.storage.slices import DocSlice, OpenSlice, Selection
from tokenmill.engine.storage.store import StoreSettings

CAPACITY = 1 << 20
"""Documents per task."""

_SAMPLE_DRAW = 3
_BITS = 12
_BUCKETS = 1 << _BITS
_MAX_ROUNDS = 64 // _BITS
_CLOSE_ENOUGH = 1e-4
_WORTH_OVERSHOOTING = 1e-3


class SampleSettings(StoreSettings, frozen=True):
    seed: int
    max_length: int | None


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


def sample_sources(
    runner: Runner, settings: SampleSettings, sources: list[list[DocSlice]], quotas: dict[int, int]
) -> Iterator[tuple[int, Selection]]:
    """Draw about so many tokens from each source, and yield them part by part."""
    samplers = {source: Sampler(quota) for source, quota in quotas.items() if quota}

    def parts(numbers: Iterable[int]) -> Iterator[tuple[int, Batch]]:
        return ((source, batch) for source in numbers for batch in batches(sources[source], CAPACITY))

    def look(part: tuple[int, Batch]) -> Call[Survey]:
        rounds = samplers[part[0]].rounds
        label = f"survey {len(rounds) + 1} of source {part[0]} from document {part[1].first}"
        return survey.call(label, settings, part[1], rounds)

    def take(part: tuple[int, Batch]) -> Call[Selection]:
        label = f"sample source {part[0]} from document {part[1].first}"
        return take_sample.call(label, settings, part[1], samplers[part[0]].rounds)

    while undecided := [source for source, sampler in samplers.items() if not sampler.done]:
        for (source, _), found in runner.map(parts(undecided), look):
            samplers[source].add(found)
        for source in undecided:
            samplers[source].end_round()
    return ((source, selection) for (source, _), selection in runner.map(parts(samplers), take))


@step("mix")
def survey(settings: SampleSettings, batch: Batch, rounds: tuple[Round, ...]) -> Survey:
    documents, tokens = np.zeros((2, _BUCKETS), np.int64)
    for opened, keys in _with_keys(settings, batch):
        undecided = _decide(keys, rounds)[1]
        buckets = _buckets(keys[undecided], len(rounds))
        documents += np.bincount(buckets, minlength=_BUCKETS)
        tokens += np.bincount(buckets, _written_lengths(settings, opened)[undecided], _BUCKETS).astype(np.int64)
    return Survey(bucket_documents=documents.tolist(), bucket_tokens=tokens.tolist())


@step("mix")
def take_sample(settings: SampleSettings, batch: Batch, rounds: tuple[Round, ...]) -> Selection:
    slices, tokens = [], 0
    for opened, keys in _with_keys(settings, batch):
        taken = _decide(keys, rounds)[0]
        slices.append(opened.narrowed(taken))
        tokens += int(_written_lengths(settings, opened)[taken].sum())
    selection = Selection.of(settings, slices)
    selection.tokens = tokens
    return selection


def _written_lengths(settings: SampleSettings, opened: OpenSlice) -> Array:
    return np.minimum(opened.lengths, settings.max_length) if settings.max_length else opened.lengths


def _with_keys(settings: SampleSettings, batch: Batch) -> Iterator[tuple[OpenSlice, Array]]:
    first = batch.first
    for doc_slice in batch.slices:
        yield (
            OpenSlice(settings, doc_slice),
            position_draws(first, doc_slice.documents, settings.seed, _SAMPLE_DRAW, doc_slice.source),
        )
        first += doc_slice.documents


def _buckets(keys: Array, depth: int) -> Array:
    return (keys >> np.uint64(_BITS * depth)).astype(np.int64) & (_BUCKETS - 1)


def _decide(keys: Array, rounds: tuple[Round, ...]) -> tuple[Array, Array]:
    """Which keys these rounds take, and which they leave to the next."""
    taken, undecided = np.zeros(len(keys), bool), np.ones(len(keys), bool)
    for depth, round_ in enumerate(rounds):
        buckets = _buckets(keys, depth)
        taken |= undecided & np.unpackbits(np.frombuffer(round_.taken, np.uint8)).view(bool)[buckets]
        undecided &= buckets == round_.opened if round_.opened is not None else False
    return taken, undecided
