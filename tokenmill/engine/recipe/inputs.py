"""Options that say what is read."""

from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from tokenmill.engine.recipe.base import Location, OneOrMore, Options


class Source(Options):
    """One place to read from. What it leaves unset comes from the recipe."""

    path: Location
    """A file, folder, glob, URL or hf://datasets/OWNER/NAME."""
    field: Annotated[list[str], OneOrMore] | None = None
    """This source's names for the recipe's fields."""
    weight: float | None = Field(None, gt=0)
    """This source's share of the training tokens, relative to the others."""

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, value: Any) -> Any:
        return value if isinstance(value, dict | Source) else {"path": value}


class InputOptions(Options):
    """Input"""

    sources: Annotated[list[Source], OneOrMore] = Field(min_length=1)
    """Files, folders, globs, URLs or hf://datasets/OWNER/NAME."""
    field: Annotated[list[str], OneOrMore] = Field(["text"], min_length=1)
    """The field that holds the text. Repeatable; dots reach nested keys."""
    target: Location | None = None
    """The other side of a parallel corpus: a line-aligned file, or a field of the same record."""
    on_bad_record: Literal["fail", "skip"] = "fail"
    """Stop at a record that cannot be read, or list it in rejects.jsonl and go on."""
    keep_blank: Literal["none", "whitespace", "all"] = "none"
    """Blank texts are dropped and counted, unless this keeps those that hold whitespace, or all."""
    truncate_chars: int | None = Field(None, ge=1)
    """Cut every text to this many characters, and count what is lost."""

    @property
    def paired(self) -> bool:
        return self.target is not None

    def without_credentials(self) -> dict[str, Any]:
        """The options that may hold a URL, with its credentials removed."""
        return {}
