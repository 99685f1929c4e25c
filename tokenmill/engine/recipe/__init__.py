"""The recipe: one model, from which the command's options, recipe files, the form and the manual come."""

from typing import Any, Self

from pydantic import model_validator

from tokenmill.engine.recipe import rules
from tokenmill.engine.recipe.base import Options
from tokenmill.engine.recipe.chat import ChatOptions
from tokenmill.engine.recipe.inputs import FETCHING_OPTIONS, InputOptions, Source
from tokenmill.engine.recipe.running import RunOptions
from tokenmill.engine.recipe.tokenizing import TokenizerOptions
from tokenmill.engine.recipe.training import TrainingOptions
from tokenmill.engine.recipe.unchecked import UncheckedRecipe

__all__ = ["GROUPS", "Recipe", "Source"]

GROUPS: tuple[type[Options], ...] = UncheckedRecipe.__bases__[::-1]


class Recipe(UncheckedRecipe):
    """A job: sources, a tokenizer, a packing and a format."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        rules.check(self)
        return self

    @property
    def is_trial(self) -> bool:
        """Whether it reads only some of its input."""
        return any(
            self.option(source, name) for source in self.sources for name in ("limit", "subsample", "sample_size")
        )

    def token_settings(self) -> dict[str, Any]:
        """The options that decide the tokens. In the cache, a build replaces an earlier one with the same."""
        public = self.public()
        groups = InputOptions, TokenizerOptions, ChatOptions, TrainingOptions
        settings = public.model_dump(mode="json", include={name for group in groups for name in group.model_fields})
        settings["sources"] = sorted(source.model_dump_json(exclude={"weight"}) for source in public.sources)
        settings |= {"units": self.units, "splitter": self.splitter, "language": self.language}
        return {name: value for name, value in settings.items() if name not in FETCHING_OPTIONS}

    def public(self) -> Self:
        """A copy that is safe to show and to store: without the credentials in its URLs."""
        return self.model_copy(update=self.without_credentials())

    def as_flow_parameter(self) -> Self:
        """What Prefect shows of a build that holds its recipe itself. A shell's glob could pass its size limit."""
        shown = self.public()
        return shown.model_copy(update={"sources": shown.sources[:100], "weight": shown.weight[:100]})

    def data_settings(self) -> dict[str, Any]:
        """The public options that decide the data: not where it goes, nor how the work is run."""
        return self.public().model_dump(mode="json", exclude={"out", *FETCHING_OPTIONS, *RunOptions.model_fields})
