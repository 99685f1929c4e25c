"""A step is a function that a runner can give to a worker, name, cache and retry.

Its first parameter is its settings. Its cache key is derived from its name, those settings and its other arguments,
so nothing that decides a result can be left out of the key.
"""

import functools
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Generic, Literal, ParamSpec, TypeVar, get_type_hints

from msgspec import Struct

from tokenmill import __version__
from tokenmill.engine.core.files import key_of

Lane = Literal["compute", "io"]
"""Work that mostly waits, for the network or for other work, must not keep a core's worker from computing."""
Scope = Literal["cache", "build", "never"]
"""How long a result is reused: by any build that shares the cache, until this build is committed, or not at all."""

CACHE_VERSION = 2
"""Part of every cache key. Raise it when the layout or the meaning of anything in the cache changes."""


class StepResult(Struct, kw_only=True):
    """Base of the small records that steps return. Data stays in files."""

    signatures: dict[str, str | None] = {}
    """The files that the result stands for, by path from the cache folder. It stays cached while they match."""
    reused: bool = False
    """The work was found done."""
    documents: int = 0
    tokens: int = 0
    size: int = 0
    """Bytes handled. These three feed the throughput figures."""


Parameters = ParamSpec("Parameters")
Result = TypeVar("Result", bound=StepResult)


class Step(Generic[Parameters, Result]):
    __qualname__: str

    def __init__(self, work: Callable[Parameters, Result], stage: str, lane: Lane, scope: Scope) -> None:
        functools.update_wrapper(self, work)
        self.work, self.stage, self.lane, self.scope = work, stage, lane, scope

    def __call__(self, *arguments: Parameters.args, **named: Parameters.kwargs) -> Result:
        return self.work(*arguments, **named)

    def __reduce__(self) -> str:
        return self.__qualname__  # By name, as a function is pickled.

    @functools.cached_property
    def result_type(self) -> type[Result]:
        return get_type_hints(self.work)["return"]

    def call(self, label: str, /, *arguments: Parameters.args, **hints: Parameters.kwargs) -> "Call[Result]":
        """Keyword arguments stay out of the key. They are for what helps with the work, but cannot change it."""
        return Call(self, label, arguments, hints)


def step(
    stage: str, *, lane: Lane = "compute", scope: Scope = "cache"
) -> Callable[[Callable[Parameters, Result]], Step[Parameters, Result]]:
    return lambda work: Step(work, stage, lane, scope)


class Call(Generic[Result]):
    """One task: a step and its arguments. Not a dataclass, which Prefect would search for futures, field by field."""

    def __init__(self, step: Step[Any, Result], label: str, arguments: tuple[Any, ...], hints: dict[str, Any]) -> None:
        self.step, self.label, self.arguments, self.hints = step, label, arguments, hints
        self.stage = step.stage
        """The name under which it is run and counted."""
        self.pins: Iterable[Path] = ()
        """What it may leave in the cache, besides the files that its result stands for."""
        self.after: Callable[[], None] = lambda: None
        """Called as soon as the task ends, however it ends."""
        self.still_holds: Callable[[Result], bool] = lambda result: True
        """A further check of a cached result. It runs in the flow's process, so it must read no data."""

    @functools.cached_property
    def key(self) -> str:
        name = self.step.__module__, self.step.__qualname__
        return key_of(__version__, CACHE_VERSION, name, identity_of(self.arguments))


def identity_of(value: Any) -> Any:
    """What stands for a value in a key: its `identity`, if it has one."""
    if isinstance(value, tuple | list):
        return list(map(identity_of, value))
    return getattr(value, "identity", value)
