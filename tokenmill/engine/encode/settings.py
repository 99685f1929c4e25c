"""All that decides an entry of the store, besides the shard's records."""

from typing import Any, Self

import numpy as np
from msgspec import Struct, structs

from tokenmill.engine.core.arrays import Array
from tokenmill.engine.core.splits import held_out
from tokenmill.engine.core.tokenizer import Tokenizer
from tokenmill.engine.encode.units import UnitKind, combine_hashes, hash_texts, unit_kind
from tokenmill.engine.recipe import Recipe
from tokenmill.engine.recipe.job import Job
from tokenmill.engine.storage.store import StoreSettings


class HeldOutShares(Struct, frozen=True):
    """Tells from a record's text whether a later stage will move it to the validation or test split."""

    validation: float = 0
    test: float = 0
    seed: int = 0

    @classmethod
    def of(cls, recipe: Recipe) -> Self:
        return cls(recipe.validation, recipe.test, recipe.split_seed) if recipe.validation or recipe.test else cls()

    def marks(self, columns: list[list[str]]) -> Array:
        if not (self.validation or self.test):
            return np.zeros(len(columns[0]), bool)
        hashes = combine_hashes([hash_texts(list(map(str.encode, column))) for column in columns])
        return np.logical_or(*held_out(hashes, self.validation, self.test, self.seed).values())


class TokenizeSettings(StoreSettings, frozen=True):
    """What tokenizing does not read is blank here, so that changing it tokenizes nothing again."""

    tokenizers: tuple[Tokenizer, ...]
    parses_controls: bool
    units: str
    kind: UnitKind
    keep_blank: str
    paired: bool
    spared: HeldOutShares | None
    """The documents that dropout spares. Without it, the split changes no ids."""

    @classmethod
    def of(cls, job: Job, /, **derived: Any) -> Self:
        recipe, kind = job.recipe, unit_kind(job.recipe)
        return super().of(
            job,
            columns=("",) * len(job.columns),  # Only their number matters.
            tokenizers=tuple(_blanked(tokenizer, kind.framed, recipe.eos) for tokenizer in job.tokenizers),
            kind=kind.of(job),
            spared=HeldOutShares.of(recipe) if recipe.has_dropout else None,
        )


def _blanked(tokenizer: Tokenizer, framed: bool, adds_eos: bool) -> Tokenizer:
    return structs.replace(
        tokenizer,
        prefix=tokenizer.prefix if framed else (),
        suffix=tokenizer.suffix if framed else (),
        eos=tokenizer.eos if framed and adds_eos else None,
        eos_name="",
        pad=None,
        unk=None if tokenizer.unk == tokenizer.eos else tokenizer.unk,  # An EOS is not counted as unknown.
    )
