"""Options that choose and order stored documents. Changing one tokenizes nothing again."""

from typing import Self

from pydantic import Field, model_validator

from tokenmill.engine.recipe.base import Options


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
    seed: int = Field(0, ge=0, lt=1 << 63)
    """Seeds shuffling, mixing and packing. It never moves a document between splits."""

    @model_validator(mode="after")
    def _leave_something_to_train_on(self) -> Self:
        if self.validation + self.test >= 1:
            raise ValueError(
                "--validation and --test leave nothing to train on: they must add up to less than 1"
            )
        if self.min_tokens and self.max_tokens and self.min_tokens > self.max_tokens:
            raise ValueError("--min-tokens is above --max-tokens, which would drop everything")
        return self
