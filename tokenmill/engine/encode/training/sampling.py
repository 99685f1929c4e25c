"""A seeded sample of passages that fits in memory.

A passage's draw depends on its position in its column, which the counts of earlier shards give. The sample is the
passages with the lowest draws, so it does not depend on where shards are cut.
"""

import math
from collections.abc import Iterable, Iterator

import msgspec
import numpy as np

from tokenmill.engine.core.documents import as_fractions, seeded_draws
from tokenmill.engine.core.step import StepResult, step
from tokenmill.engine.encode.training.passages import PassageSettings, Saved, load, read_passages, save
from tokenmill.engine.recipe.settings import Settings
from tokenmill.engine.sources import Shard

_SAMPLE_DRAW = 0x5A3B1E
# The trainer's peak memory, as measured: in bytes per sentence, per byte of text, and per byte of distinct words.
_PER_PASSAGE = 200
_PER_BYTE = {"bpe": 4, "unigram": 20}
_PER_WORD_BYTE = {"bpe": 64, "unigram": 40}


class Counted(StepResult):
    passages: list[int]
    sizes: list[int]
    """Both by column."""


class PassageSampleSettings(Settings, frozen=True):
    """Of the sample for one model."""

    columns: tuple[int, ...]
    training_sample: int | None
    model_type: str
    split_by_whitespace: bool
    memory: int


class _Candidates(msgspec.Struct, array_like=True):
    draws: bytearray = msgspec.field(default_factory=bytearray)
    passages: list[bytes] = []


@step("train")
def count_passages(settings: PassageSettings, shard: Shard) -> Counted:
    passages, sizes = np.zeros((2, shard.settings.width), np.int64)
    for columns in read_passages(settings, shard):
        passages += [len(column) for column in columns]
        sizes += [sum(map(len, column)) for column in columns]
    return Counted(passages=passages.tolist(), sizes=sizes.tolist(), size=shard.size)


def max_draw(settings: PassageSampleSettings, count: int, size: int) -> float:
    """The draw below which a passage may be needed, if the whole input has so many, of so many bytes."""
    cost = count * _PER_PASSAGE + size * _PER_BYTE[settings.model_type]
    wanted = min(count * settings.memory / max(cost, 1), settings.training_sample or math.inf)
    # Eight standard deviations to spare.
    return min(1.0, (wanted + 8 * math.sqrt(wanted) + 64) / max(count, 1))


@step("train")
def sample_passages(settings: PassageSettings, shard: Shard, seed: int, before: list[int], below: list[float]) -> Saved:
    """Save each column's passages that draw `below` its bound. `before` counts those of earlier shards."""
    seen = list(before)
    candidates = [_Candidates() for _ in before]
    for columns in read_passages(settings, shard):
        for column, passages in enumerate(columns):
            positions = np.full((len(passages), 2), column, np.uint64)
            positions[:, 0] = np.arange(seen[column], seen[column] + len(passages))
            seen[column] += len(passages)
            draws = as_fractions(seeded_draws(positions, seed, _SAMPLE_DRAW))
            chosen = np.flatnonzero(draws < below[column])
            candidates[column].draws += draws[chosen].astype("<f8").tobytes()
            candidates[column].passages += [passages[index] for index in chosen.tolist()]
    return save(settings, candidates, shard.size)


def draw_sample(settings: PassageSampleSettings, keys: list[str]) -> list[bytes]:
    """The passages to train on, in the order of their draws."""
    draws, passages = bytearray(), []
    for key in keys:
        candidates = load(settings, key, list[_Candidates])
        for column in settings.columns:
            draws += candidates[column].draws
            passages += candidates[column].passages
    order = np.argsort(np.frombuffer(draws, "<f8"), kind="stable")[: settings.training_sample]
    return list(_while_memory_lasts(settings, map(passages.__getitem__, order)))


def _while_memory_lasts(settings: PassageSampleSettings, passages: Iterable[bytes]) -> Iterator[bytes]:
    per_byte, per_word_byte = _PER_BYTE[settings.model_type], _PER_WORD_BYTE[settings.model_type]
    known: set[bytes] = set()
    cost = 0
    for passage in passages:
        words = set(passage.split(b" ") if settings.split_by_whitespace else [passage]) - known
        known |= words
        cost += _PER_PASSAGE + per_byte * len(passage) + per_word_byte * (sum(map(len, words)) + len(words))
        if cost > settings.memory:
            return
        yield passage
