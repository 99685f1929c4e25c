"""The small record that work hands back to its task."""

import time
from collections.abc import Callable
from typing import Any

from msgspec import Struct


class StepResult(Struct, kw_only=True):
    """Base of every task's result."""

    signatures: dict[str, str | None] = {}
    """The files that the result stands for, by path from the cache folder. It stays cached while they match."""

    reused: bool = False
    """The worker found its work already done."""

    documents: int = 0
    tokens: int = 0
    size: int = 0
    """Bytes handled. These three feed the throughput figures."""


def timed(work: Callable[..., StepResult], *arguments: Any) -> tuple[StepResult, float]:
    """Run work and time it, in the worker, so that waiting for one does not count."""
    began = time.perf_counter()
    return work(*arguments), time.perf_counter() - began
