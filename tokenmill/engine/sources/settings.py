"""What the steps that list, download and read a source are told of it."""

from typing import ClassVar

from msgspec import Struct

from tokenmill.engine.recipe.inputs import InMemory
from tokenmill.engine.recipe.settings import Settings
from tokenmill.engine.recipe.urls import expand

DEFAULT_FIELDS = ("text",)


class ReadSettings(Struct, frozen=True, kw_only=True):
    """All that turns a file's bytes into records. It is part of every content key."""

    fields: tuple[str, ...]
    """Empty for chat, which takes whole records."""
    chat_field: str | None = None
    """For chat: where the conversation lies, if it is not the whole record."""
    sentence_lists: bool = False
    text_unit: str = "file"
    declared: bool = False
    """The user has said what the files are, so text that looks like JSON is still text."""
    encoding: str = "utf-8"
    quoting: str | None = None
    column_names: tuple[str, ...] | None = None
    paired: bool = False
    held_out: bool = False
    """The files are a source's own validation or test split. Set only with dropout, which must spare them."""

    @property
    def width(self) -> int:
        """How many columns a record has."""
        return len(self.fields) or 1


class Address(Struct, frozen=True):
    """Where a source, or its target, is."""

    name: str
    """Safe to show."""
    backend: str
    origin: tuple[int, int]
    """The source's number, and 1 if this is its target."""
    location: str
    """As the recipe has it, with any credentials."""
    sha256: str | None = None

    @property
    def url(self) -> str:
        """The path or URL to use. Variables are filled in where it is used, so their values are never passed on."""
        return expand(self.location)

    @property
    def checksum(self) -> str | None:
        """As a `File` has it."""
        return self.sha256 and f"sha256:{self.sha256.lower()}"

    def __repr__(self) -> str:
        return self.name


class DownloadSettings(Settings, frozen=True):
    """All that it takes to get at a source's listed files. Which URL and checksum each has is in its `File`."""

    addresses: tuple[Address, ...]
    """The source's and, if it has one, its target's."""
    hub_cache_dir: str | None
    not_in_key: ClassVar[tuple[str, ...]] = ("folders", "addresses")


class ListSettings(DownloadSettings, frozen=True):
    """One source's options, filled in from the recipe's. Listing is never cached."""

    reading: ReadSettings
    memory: InMemory
    field: tuple[str, ...]
    target: str | None
    input_format: str | None
    text_unit: str | None
    config: str | None
    revision: str | None
    split: tuple[str, ...] | None
    keep_splits: bool
    settle: float | None
    chat: bool
