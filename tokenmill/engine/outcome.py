"""The small record that work hands back to its task."""

from msgspec import Struct


class Outcome(Struct, kw_only=True):
    """Base of every task's result."""

    stamps: dict[str, str | None] = {}
    """The files that the result stands for, by path from the cache folder. It stays cached while they match."""

    reused: bool = False
    """The worker found its work already done."""

    documents: int = 0
    tokens: int = 0
    size: int = 0
    """Bytes handled. These three feed the throughput figures."""
