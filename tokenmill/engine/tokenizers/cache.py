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
    """The user's copy saves the work for builds into other folders. It may be missing or unwritable."""

    def __init__(self, own: Path) -> None:
        self._own = own
        user = user_cache()
        self._roots = [own, user / "tokenizers" / _VERSION] if user.is_absolute() else [own]

    @classmethod
    def in_cache(cls, cache: Path) -> "TokenizerCache":
        return cls(cache / "tokenizers" / _VERSION)

    def read(self, name: str, kind: Any) -> Any:
        """The record of that name, or None if there is no intact one."""
        for root in self._roots:
            with suppress(OSError, ValueError, msgspec.DecodeError):
                text = (root / name).read_text("utf-8")
                record = decode_checked(text, kind)
                if root != self._own:
                    write_atomically(self._own / name, text.encode())
                return record
        return None

    def write(self, name: str, record: Any, *, for_user: bool = True) -> None:
        data = encode_checked(record).encode()
        write_atomically(self._own / name, data)
        for root in self._roots[1:] if for_user else ():
            with suppress(OSError):
                write_atomically(root / name, data)

    def lock(self, name: str) -> AbstractContextManager[object]:
        """Wait for whoever is making the same thing, to spare the work of making it twice."""
        return hold(self._own / f"{name}.lock", str(self._own), wait=True)

    def folder(self, key: str, make: Callable[[Path], None]) -> Path:
        """An intact folder, named for its content, with what `make` writes for this key."""
        if found := self._find(key):
            return found
        self._own.mkdir(parents=True, exist_ok=True)
        with self.lock(key):
            if found := self._find(key):
                return found
            with TemporaryDirectory(prefix=".draft-", dir=self._own) as name:
                draft = Path(name)
                make(draft)
                listing = _listing(draft)
                _copy(draft, self._own / key_of(listing), listing)
                for root in self._roots[1:]:
                    with suppress(OSError):
                        _copy(draft, root / key_of(listing), listing)
            self.write(f"{key}.files", listing)
        return self._own / key_of(listing)

    def _find(self, key: str) -> Path | None:
        listing = self.read(f"{key}.files", dict[str, str])
        if listing is None:
            return None
        folder = self._own / key_of(listing)
        for root in self._roots:
            with suppress(OSError):
                if _listing(root / folder.name) == listing:
                    if root != self._own:
                        _copy(root / folder.name, folder, listing)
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
