"""Where converted tokenizers and verdicts are kept: in the build's cache, and again in the user's."""

import shutil
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec

from tokenmill.engine.core.disk import user_cache
from tokenmill.engine.core.files import checksum, decode_checked, encode_checked, key_of, write_atomically
from tokenmill.engine.storage.cache import discard
from tokenmill.engine.storage.lock import hold

_VERSION = "v1"


class TokenizerCache:
    """The user's copy spares a build into a new folder the work. It may be missing or unwritable."""

    def __init__(self, home: Path) -> None:
        self.home = home
        user = user_cache()
        self._places = [home, user / "tokenizers" / _VERSION] if user.is_absolute() else [home]

    @classmethod
    def in_cache(cls, cache: Path) -> "TokenizerCache":
        return cls(cache / "tokenizers" / _VERSION)

    def read(self, name: str, kind: Any) -> Any:
        """The record of that name, or None if there is no sound one."""
        for place in self._places:
            with suppress(OSError, ValueError, msgspec.DecodeError):
                text = (place / name).read_text("utf-8")
                record = decode_checked(text, kind)
                if place != self.home:
                    write_atomically(self.home / name, text.encode())
                return record
        return None

    def write(self, name: str, record: Any, *, for_user: bool = True) -> None:
        data = encode_checked(record).encode()
        write_atomically(self.home / name, data)
        for place in self._places[1:] if for_user else ():
            with suppress(OSError):
                write_atomically(place / name, data)

    def turn(self, name: str) -> AbstractContextManager[object]:
        """Wait for whoever is making the same thing, to spare the work of making it twice."""
        return hold(self.home / f"{name}.lock", str(self.home), wait=True)

    def folder(self, key: str, make: Callable[[Path], None]) -> Path:
        """A sound folder, named for its content, with what `make` writes for this key."""
        if found := self._find(key):
            return found
        self.home.mkdir(parents=True, exist_ok=True)
        with self.turn(key):
            if found := self._find(key):
                return found
            with TemporaryDirectory(prefix=".draft-", dir=self.home) as name:
                draft = Path(name)
                make(draft)
                listing = _listing(draft)
                _copy(draft, self.home / key_of(listing), listing)
                for place in self._places[1:]:
                    with suppress(OSError):
                        _copy(draft, place / key_of(listing), listing)
            self.write(f"{key}.files", listing)
        return self.home / key_of(listing)

    def _find(self, key: str) -> Path | None:
        listing = self.read(f"{key}.files", dict[str, str])
        if listing is None:
            return None
        folder = self.home / key_of(listing)
        for place in self._places:
            with suppress(OSError):
                if _listing(place / folder.name) == listing:
                    if place != self.home:
                        _copy(place / folder.name, folder, listing)
                    return folder
        return None


def _listing(folder: Path) -> dict[str, str]:
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): checksum(path.read_bytes()) for path in files}


def _copy(source: Path, target: Path, listing: dict[str, str]) -> None:
    """Make `target` hold just these files. Each moves in whole, since others may be reading or copying too."""
    target.mkdir(parents=True, exist_ok=True)
    present = _listing(target)
    with TemporaryDirectory(prefix=".draft-", dir=target.parent) as drafts:
        for name in listing:
            if present.get(name) != listing[name]:
                (target / name).parent.mkdir(exist_ok=True)
                Path(shutil.copyfile(source / name, Path(drafts) / "file")).replace(target / name)
    discard(*(target / name for name in present.keys() - listing.keys()))
