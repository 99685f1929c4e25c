"""Options that choose and order stored documents. Changing one tokenizes nothing again."""

import re
from decimal import Decimal
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PositiveFloat, WithJsonSchema

from tokenmill.engine.recipe.base import OneOrMore, Options

_COUNT = re.compile(r"((?:\d{1,3}(?:[,_]\d{3})+|\d+)(?:\.\d+)?(?:e\+?\d\d?)?) ?([kmbgt]?)", re.ASCII)
_POWERS = {"": 0, "k": 3, "m": 6, "b": 9, "g": 9, "t": 12}


def _parse_count(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if not (match := _COUNT.fullmatch(value.strip().lower())):
        raise ValueError("write a number of tokens, such as 500M, 1.5B or 2T")
    return Decimal(match[1].replace(",", "")).scaleb(_POWERS[match[2]])


Count = Annotated[
    int, Field(ge=1, lt=1 << 53), BeforeValidator(_parse_count), WithJsonSchema({"type": ["string", "integer"]})
]


class ShapingOptions(Options):
    """Splits and order"""

    validation: float = Field(0, ge=0, lt=1)
    """The fraction of documents held out for validation, chosen by a hash of their text."""
    test: float = Field(0, ge=0, lt=1)
    """The fraction of documents held out for testing."""
    split_seed: int = Field(0, ge=0, lt=1 << 63)
    """Seeds the choice of held-out documents."""
    min_tokens: int | None = Field(None, ge=1)
    """Drop documents with fewer tokens, special tokens included. Applies to each side of a pair."""
    max_tokens: int | None = Field(None, ge=1)
    """Drop documents with more tokens, special tokens included. Applies to each side of a pair."""
    max_length_ratio: float | None = Field(None, ge=1)
    """Drop pairs whose longer side has more than this many times the tokens of the shorter."""
    dedup: bool = False
    """Drop exact copies of a document, across all sources, and keep the first."""
    weight: Annotated[list[PositiveFloat], OneOrMore] = Field([])
    """Each source's share of the training tokens, relative to the others. Give one for each source, in order."""
    token_budget: Count | None = None
    """How many training tokens to take, such as 500M or 1.5B. By default, as many as the weights allow."""
    max_epochs: float = Field(1, ge=1, le=10_000)
    """Let a source repeat up to this many times in all, to reach its share. Held-out data never repeats."""
    separate_sources: bool = False
    """For megatron: give each source its own files, and write the weights to blend.json for the trainer."""
    shuffle: bool = False
    """Put each split in one random order."""
    seed: int = Field(0, ge=0, lt=1 << 63)
    """Seeds shuffling, mixing and packing. It never moves a document between splits."""
