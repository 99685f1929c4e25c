"""Drop-ins for the scripts that tokenmill replaces. Each translates the old options into a Recipe."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tokenmill.compat.megatron import megatron_preprocess_data
    from tokenmill.compat.nemo import MTDataPreproc
    from tokenmill.compat.nlp_dataset import NLPDataset, get_dataloader

__all__ = ["MTDataPreproc", "NLPDataset", "get_dataloader", "megatron_preprocess_data"]

_MODULES = dict(zip(__all__, ["nemo", "nlp_dataset", "nlp_dataset", "megatron"], strict=True))


def __getattr__(name: str) -> Any:
    # Lazy, so that no drop-in needs another's libraries.
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
