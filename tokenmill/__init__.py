"""Turn raw text into training-ready token data."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tokenmill.api import build
    from tokenmill.engine.core.errors import TokenmillError
    from tokenmill.engine.recipe import Recipe, Source
    from tokenmill.train import train_tokenizer

__all__ = ["Recipe", "Source", "TokenmillError", "build", "train_tokenizer"]
__version__ = "0.1.0"

_MODULES = {
    "Recipe": "engine.recipe",
    "Source": "engine.recipe",
    "TokenmillError": "engine.core.errors",
    "build": "api",
    "train_tokenizer": "train",
}


def __getattr__(name: str) -> Any:
    # Lazy, because every worker and the server import this package, and need little of it.
    if name not in _MODULES:
        raise AttributeError(f"module 'tokenmill' has no attribute {name!r}")
    return getattr(import_module(f"tokenmill.{_MODULES[name]}"), name)
