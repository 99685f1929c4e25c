"""The training split's text, in stretches that SentencePiece accepts."""

from collections.abc import Iterator

import numpy as np

from tokenmill.engine import filters
from tokenmill.engine.core.splits import held_out
from tokenmill.engine.encode.shard import refuse_unless_skipping
from tokenmill.engine.encode.units import combine_hashes, hash_texts
from tokenmill.engine.recipe import Recipe
from tokenmill.engine.recipe.job import Job
from tokenmill.engine.sources import Shard

# SentencePiece silently skips a sentence of over 4,192 bytes, and one that holds its mark for unknown characters.
LONGEST = 4_000
_UNKNOWN_MARK = "▅"


def settings(recipe: Recipe) -> tuple[object, ...]:
    """All that decides a shard's passages, besides its records."""
    held = (recipe.validation, recipe.test, recipe.split_seed) if recipe.validation or recipe.test else None
    return held, recipe.on_bad_record, recipe.trained_columns


def read_passages(job: Job, shard: Shard) -> Iterator[list[list[bytes]]]:
    """For each batch of records: every column's passages."""
    recipe = job.recipe
    for records in filters.read(shard):
        refuse_unless_skipping(job, shard, records.rejects)
        if shard.split not in (None, "train"):
            continue
        columns = records.columns
        present = np.array([list(map(bool, column)) for column in columns], bool)
        if recipe.paired:
            present &= present.all(axis=0)
        if recipe.validation or recipe.test:
            hashes = combine_hashes([hash_texts(list(map(str.encode, column))) for column in columns])
            for taken in held_out(hashes, recipe.validation, recipe.test, recipe.split_seed).values():
                present &= ~taken
        yield [_passages(column, kept.tolist()) for column, kept in zip(columns, present, strict=True)]


def _passages(texts: list[str], kept: list[bool]) -> list[bytes]:
    encoded = [text.replace(_UNKNOWN_MARK, " ").encode() for text, keep in zip(texts, kept, strict=True) if keep]
    if max(map(len, encoded), default=0) <= LONGEST:
        return encoded
    return [passage for text in encoded for passage in cut(text)]


def cut(text: bytes) -> Iterator[bytes]:
    """Cut at a space, which the trainer puts back before each sentence, or failing that between characters."""
    start = 0
    while len(text) - start > LONGEST:
        stop = text.rfind(b" ", start + LONGEST // 2, start + LONGEST)
        spaced = stop >= 0
        if not spaced:
            stop = start + LONGEST
            while text[stop] & 0xC0 == 0x80:
                stop -= 1
        yield text[start:stop]
        start = stop + spaced
    yield text[start:]
