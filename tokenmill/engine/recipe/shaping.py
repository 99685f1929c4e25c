"""Options that choose and order stored documents. Changing one tokenizes nothing again."""

import re
from decimal import Decimal
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, PositiveFloat, WithJsonSchema, model_validator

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

    @model_validator(mode="after")
    def _leave_something_to_train_on(self) -> Self:
        if self.validation + self.test >= 1:
            raise ValueError("--validation and --test leave nothing to train on: they must add up to less than 1")
        if self.min_tokens and self.max_tokens and self.min_tokens > self.max_tokens:
            raise ValueError("--min-tokens is above --max-tokens, which would drop everything")
        return self

    @model_validator(mode="after")
    def _check_mix(self) -> Self:
        sources = getattr(self, "sources", [])
        if self.weight and len(self.weight) != len(sources):
            raise ValueError(
                f"--weight is needed once for each source, in order: found {len(self.weight)} for {len(sources)}. "
                "Quote a glob, so that it counts as one source"
            )
        if 0 < len(self.weights) < len(sources):
            raise ValueError("only some sources have a weight: give one to each, or to none")
        if self.max_epochs > 1 and not self.mixes:
            wanted = "--token-budget" if self.separate_sources else "weights for several sources, or --token-budget"
            raise ValueError(f"--max-epochs repeats a source to reach its share, so it needs {wanted}")
        if self.separate_sources and getattr(self, "format", None) != "megatron":
            raise ValueError("--separate-sources writes a blend for Megatron's trainer, so it needs --format megatron")
        if self.separate_sources and len(getattr(self, "columns", [])) > 1:
            raise ValueError("--separate-sources blends one text per document: give one --field, and no --target")
        return self

    @property
    def weights(self) -> list[float]:
        """One for each source, or none."""
        return self.weight or [source.weight for source in getattr(self, "sources", []) if source.weight]

    @property
    def mixes(self) -> bool:
        """Whether the build samples its sources. Sources that stay apart leave their weights to the trainer."""
        return bool(self.token_budget) or (len(self.weights) > 1 and not self.separate_sources)
