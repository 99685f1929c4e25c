"""Options that say how rows are made and written."""

from typing import Literal

from pydantic import Field

from tokenmill.engine.recipe.base import Location, Options


class OutputOptions(Options):
    """Output"""

    out: Location = Field(min_length=1)
    """The folder to build into."""
    format: Literal["megatron"] = "megatron"
    """The file format."""
    pack: Literal["none"] | None = None
    """How documents become rows."""
    seq_len: int | None = Field(None, ge=1, le=1 << 24)
    """The length of a row."""
    files: int | None = Field(None, ge=1, le=100_000)
    """Files per split. By default one for megatron and nanogpt, and otherwise about 1 GB each."""
    name: str = Field("data", pattern=r"^[^/\\\x00]+$")
    """The start of the data files' names."""
    flat: bool = False
    """Put the data files in the output folder itself, not in a folder per split."""

    @property
    def packing(self) -> str:
        return self.pack or "none"

    @property
    def by_sentence(self) -> bool:
        """Whether documents are stored as their sentences."""
        return False
