"""Ways to turn a column's values into stored units. Each is a module with a KIND, found by `Recipe.units`."""

from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, ClassVar

import numpy as np
import xxhash

from tokenmill.engine.core.arrays import Array, Ragged
from tokenmill.engine.core.documents import scramble
from tokenmill.engine.recipe import Recipe
from tokenmill.engine.recipe.job import Job
from tokenmill.engine.recipe.settings import Settings
from tokenmill.engine.tokenizers.encoder import Encoder

_HUGE_TEXT, _KEPT_START = 4 << 20, 200


@dataclass
class Units:
    """One column of a batch of records, encoded."""

    ids: Ragged
    """Every record's units, in order."""
    counts: Array
    """Per record: how many units. One with none is dropped as empty."""
    hashes: Array
    """Per record: `hash_texts` of what it says."""
    has_control: Array
    """Per record: whether it holds a control string."""
    text_size: int
    """In bytes."""
    added: Array | None = None
    """Per record: how many of its tokens are not the tokenizer's."""
    mask: Array | None = None
    """Per token: 1 where the model should learn from it."""
    bad: dict[int, str] = field(default_factory=dict)
    """What is wrong with each bad record."""
    dropped: dict[str, Array] = field(default_factory=dict)
    """By reason: which records to drop. Each counts under its first reason."""


class UnitKind(Settings, frozen=True):
    """Its fields are all that changes the units, besides the text and the encoder."""

    framed: ClassVar[bool] = False
    """Whether it stores the tokenizer's prefix, suffix and EOS. Otherwise its encoder's tokenizer lacks them."""

    @classmethod
    def prepare(cls, job: Job) -> Job:
        """Fix what must stay the same for a whole build, or refuse the job before any work."""
        return job

    def encode(self, encoder: Encoder, values: list[Any], held_out: Array | None = None) -> Units:
        """Encode texts, in which a blank that is not kept is "", or else whole chat records.

        The records that `held_out` marks get no dropout.
        """
        raise NotImplementedError


def unit_kind(recipe: Recipe) -> type[UnitKind]:
    return import_module(f"{__name__}.{recipe.units}").KIND


def by_record(bad: dict[int, str], firsts: Array) -> dict[int, str]:
    """`Units.bad`, from the problems of sentences and the index of each record's first."""
    return {int(np.searchsorted(firsts, sentence, "right")) - 1: problem for sentence, problem in bad.items()}


def take_as_utf8(values: list[str]) -> list[bytes]:
    """The texts as bytes. A huge one leaves only its start in `values`: one emoji makes a str four times as large."""
    texts = list(map(str.encode, values))
    if max(map(len, texts), default=0) > _HUGE_TEXT:
        values[:] = [value[:_KEPT_START] for value in values]
    return texts


def hash_texts(texts: list[bytes]) -> Array:
    return np.frombuffer(b"".join(map(xxhash.xxh3_128_digest, texts)), "<u8").reshape(-1, 2)


def combine_hashes(columns: list[Array]) -> Array:
    """A document's hash, from those of its columns in order."""
    hashes = columns[0]
    for column in columns[1:]:
        hashes = scramble(hashes) ^ column
    return hashes
