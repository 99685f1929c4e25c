"""Faster ways to a reference's ids. None is trusted: the guards decide what each may encode.

An engine is a module with a VERSION, which keys its verdicts, and `load(reference)`, which returns an Engine,
or None for a tokenizer that it cannot run.
"""

import os
from importlib import import_module
from types import ModuleType
from typing import Protocol

from tokenmill.engine.core.arrays import Ragged
from tokenmill.engine.core.errors import TokenmillError

_BUILT_IN = ("gigatoken", "memo")


class Engine(Protocol):
    def encode(self, texts: list[bytes]) -> Ragged:
        """The ids of each text, as uint32 and without prefix and suffix."""


def engine_names() -> list[str]:
    """The engines to try, best first. $TOKENMILL_ENGINES may list others, as importable modules."""
    return os.environ.get("TOKENMILL_ENGINES", "").replace(",", " ").split() or list(_BUILT_IN)


def engine_module(name: str) -> ModuleType:
    try:
        return import_module(f"{__name__}.{name}" if name in _BUILT_IN else name)
    except ModuleNotFoundError as error:
        raise TokenmillError(f"The engine {name} cannot be imported: {error}. Check $TOKENMILL_ENGINES.") from None
