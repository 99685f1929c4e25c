"""The libraries whose ids are right by definition, behind one interface."""

from importlib import import_module
from pathlib import Path
from typing import Protocol

from tokenmill.engine.core.arrays import Ragged
from tokenmill.engine.tokenizers.info import TokenizerInfo
from tokenmill.engine.tokenizers.seams import Seams

_MODULES = {"backend": "fast", "json": "fast"}


class Reference(Protocol):
    """A tokenizer in one mode: control strings are either parsed, or text with the special pieces barred."""

    longest: int
    """The most bytes that it can take as one text and stay within a worker's memory."""

    @property
    def seams(self) -> Seams | None: ...

    def encode(self, texts: list[bytes]) -> Ragged:
        """The ids of each text, without prefix and suffix."""

    def id_of(self, token: str) -> int | None: ...

    def pieces(self, ids: list[int]) -> list[str]:
        """The text of each id, for display."""


def load_reference(folder: Path, info: TokenizerInfo, *, parse: bool) -> Reference:
    return import_module(f"{__name__}.{_MODULES.get(info.kind, info.kind)}").load(folder, info, parse)
