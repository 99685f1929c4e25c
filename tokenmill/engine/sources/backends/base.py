"""What a storage backend is, and what its listing gives."""

from msgspec import Struct

from tokenmill.engine.sources.model import File
from tokenmill.engine.sources.settings import Address, ListSettings


class FoundFile(Struct):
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
    entries: list[FoundFile]
    pattern: tuple[str, ...] | None = None
    """The glob that they were found by; empty for a folder. None if all are data, and in order."""
    passed_over: list[str] = []
    notes: list[str] = []
    details: dict[str, str] = {}
    offline: bool = False
    """The server could not be reached, and this is what it last listed."""


class Backend:
    """Finds the files at an address. One whose files are elsewhere is a `RemoteBackend`."""

    is_remote = False
    checks_sha256 = False
    """Whether it holds a single file to the sha256 that the recipe gives."""
    text_unit = "file"
    """What one document is in its text files, unless the user or the publisher says."""
    encoding: str | None = None
    """Set if --encoding does not apply to its files."""

    def find(self, settings: ListSettings, address: Address) -> Found:
        raise NotImplementedError

    def check(self, address: Address) -> int:
        """Refuse what shows at once, without a network. Returns the size of a file that is named outright."""
        return 0
