"""Where files may be. Each place is a module with `find`; a remote one also has `chunks`."""

from collections.abc import Generator
from dataclasses import dataclass, field
from importlib import import_module
from typing import Protocol, cast

from msgspec import Struct

from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.recipe import Recipe
from tokenmill.engine.recipe.job import Job
from tokenmill.engine.recipe.urls import expand, scheme_of, without_credentials
from tokenmill.engine.sources.model import File

_PLACES = {
    "file": "local",
    **dict.fromkeys(["http", "https"], "web"),
    **dict.fromkeys(["s3", "s3a", "gs", "gcs"], "bucket"),
    "hf": "hub",
    "memory": "memory",
}


@dataclass(frozen=True)
class Address:
    """What the recipe says of one side of a source."""

    name: str
    """Safe to show."""
    place: str
    origin: tuple[int, int]
    url: str = field(repr=False)
    """The path or URL to use, with any credentials."""

    @property
    def is_remote(self) -> bool:
        return self.place not in ("local", "memory")


class Entry(Struct):
    relative: str
    """The path within the source."""
    file: File
    modified: float = 0
    split: str | None = None
    problem: str | None = None
    """Why it cannot be read, which matters only if it is data."""

    @property
    def parts(self) -> tuple[str, ...]:
        return tuple(self.relative.split("/"))


class Found(Struct):
    entries: list[Entry]
    pattern: tuple[str, ...] | None = None
    """The glob that they were found by; empty for a folder. None if all are data, and in order."""
    passed_over: list[str] = []
    notes: list[str] = []
    details: dict[str, str] = {}
    offline: bool = False
    """The server could not be reached, and this is what it last listed."""


class RemotePlace(Protocol):
    def find(self, job: Job, address: Address) -> Found: ...

    def chunks(self, address: Address, file: File, start: int) -> Generator[bytes, None, None]:
        """One try at reading from an offset to the end. Raises StaleStateError if the file is not as it was listed."""


def address_of(recipe: Recipe, origin: tuple[int, int]) -> Address:
    source = recipe.sources[origin[0]]
    given = recipe.option(source, "target") if origin[1] else source.path
    url, name = expand(given), without_credentials(given)
    if (scheme := scheme_of(url) or "file") not in _PLACES:
        raise TokenmillError(f"{name}: a URL must start with https://, http://, s3://, gs:// or hf://datasets/.")
    return Address(name, _PLACES[scheme], origin, url)


def remote_place(name: str) -> RemotePlace:
    return cast(RemotePlace, import_module(f"{__name__}.{name}"))


def find(job: Job, address: Address) -> Found:
    if address.is_remote:
        from tokenmill.engine.sources.download import find_remote

        return find_remote(job, address)
    return cast(Found, import_module(f"{__name__}.{address.place}").find(job, address))
