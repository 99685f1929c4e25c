"""A seeded sample of passages that fits in memory.

A passage's draw depends on its position in its column, which the counts of earlier shards give. The sample is the
passages with the lowest draws, so it does not depend on where shards are cut.
"""

import math
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec
import numpy as np

from tokenmill.engine.core.documents import as_fractions, seeded_draws
from tokenmill.engine.core.errors import StaleStateError
from tokenmill.engine.core.files import checksum, write_atomically
from tokenmill.engine.core.step import StepResult, step
from tokenmill.engine.encode.training.passages import read_passages
from tokenmill.engine.recipe import Recipe
from tokenmill.engine.recipe.job import Job
from tokenmill.engine.sources import Shard
from tokenmill.engine.storage import cache

VERSION = 1
_SAMPLE_DRAW = 0x5A3B1E
# The trainer's peak memory, as measured: in bytes per sentence, per byte of text, and per byte of distinct words.
MEMORY = 600_000_000
_PER_PASSAGE = 200
_PER_BYTE = {"bpe": 4, "unigram": 20}
_PER_WORD_BYTE = {"bpe": 64, "unigram": 40}


class Counted(StepResult):
    passages: list[int]
    sizes: list[int]
    """Both by column."""


class Sampled(StepResult):
    name: str
    """Of the file in `training_folder`, and the checksum of its content."""


class _Candidates(msgspec.Struct, array_like=True):
    draws: bytearray = msgspec.field(default_factory=bytearray)
    passages: list[bytes] = []


def training_folder(job: Job) -> Path:
    return job.folders.cache / "training" / f"v{VERSION}"


@step("train")
def count_passages(job: Job, shard: Shard) -> Counted:
    passages, sizes = np.zeros((2, len(job.recipe.columns)), np.int64)
    for columns in read_passages(job, shard):
        passages += [len(column) for column in columns]
        sizes += [sum(map(len, column)) for column in columns]
    return Counted(passages=passages.tolist(), sizes=sizes.tolist(), size=shard.size)


def chances(recipe: Recipe, passages: list[int], sizes: list[int]) -> list[float]:
    """For each column, the draw below which a passage may be needed, given the whole input's counts."""
    result = [0.0] * len(passages)
    for columns in recipe.trained_columns:
        count, size = sum(passages[column] for column in columns), sum(sizes[column] for column in columns)
        cost = count * _PER_PASSAGE + size * _PER_BYTE[recipe.model_type]
        wanted = min(count * MEMORY / max(cost, 1), recipe.training_sample or math.inf)
        for column in columns:
            # Eight standard deviations to spare.
            result[column] = min(1.0, (wanted + 8 * math.sqrt(wanted) + 64) / max(count, 1))
    return result


@step("train")
def sample_shard(job: Job, shard: Shard, before: list[int], below: list[float]) -> Sampled:
    """Save each column's passages that draw `below` its chance. `before` counts those of earlier shards."""
    seen = list(before)
    candidates = [_Candidates() for _ in before]
    for columns in read_passages(job, shard):
        for column, passages in enumerate(columns):
            positions = np.full((len(passages), 2), column, np.uint64)
            positions[:, 0] = np.arange(seen[column], seen[column] + len(passages))
            seen[column] += len(passages)
            draws = as_fractions(seeded_draws(positions, job.recipe.training_seed, _SAMPLE_DRAW))
            chosen = np.flatnonzero(draws < below[column])
            candidates[column].draws += draws[chosen].astype("<f8").tobytes()
            candidates[column].passages += [passages[index] for index in chosen.tolist()]
    data = msgspec.msgpack.encode(candidates)
    path = training_folder(job) / checksum(data)
    write_atomically(path, data)
    return Sampled(name=path.name, signatures=job.folders.signatures(path), size=shard.size)


def draw_sample(job: Job, names: list[str], columns: tuple[int, ...]) -> list[bytes]:
    """The passages to train on, in the order of their draws."""
    draws, passages = bytearray(), []
    for name in names:
        path = training_folder(job) / name
        data = path.read_bytes() if path.exists() else b""
        if checksum(data) != name:
            cache.discard(path)
            raise StaleStateError("a sample of the training text was damaged")
        candidates = msgspec.msgpack.decode(data, type=list[_Candidates])
        for column in columns:
            draws += candidates[column].draws
            passages += candidates[column].passages
    order = np.argsort(np.frombuffer(draws, "<f8"), kind="stable")[: job.recipe.training_sample]
    return list(_while_memory_lasts(job.recipe, map(passages.__getitem__, order)))


def _while_memory_lasts(recipe: Recipe, passages: Iterable[bytes]) -> Iterator[bytes]:
    per_byte, per_word_byte = _PER_BYTE[recipe.model_type], _PER_WORD_BYTE[recipe.model_type]
    known: set[bytes] = set()
    cost = 0
    for passage in passages:
        words = set(passage.split(b" ") if recipe.split_by_whitespace else [passage]) - known
        known |= words
        cost += _PER_PASSAGE + per_byte * len(passage) + per_word_byte * (sum(map(len, words)) + len(words))
        if cost > MEMORY:
            return
        yield passage
