"""Where a build's files end up: what the commit asks of such a place, and the local folder that gives it."""

import errno
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from msgspec import Struct

from tokenmill.engine.core.files import read_range, signature, sync, write_atomically
from tokenmill.engine.recipe.job import Folders


class StagedFile(Struct, array_like=True):
    """A file that waits for the commit."""

    size: int
    modified: int
    """A rename leaves these two as they are, so they also tell whether it has arrived."""
    components: dict[str, str | None] = {}
    """In a bucket: the names and signatures of its uploaded components, in order."""


class Destination(Protocol):
    """Paths start at the manifest's folder. Every change may be repeated."""

    def signature(self, path: str) -> str | None:
        """Changes whenever the content may have. None if nothing is there."""

    def size(self, path: str) -> int | None: ...

    def read(self, path: str, start: int = 0, size: int | None = None) -> Iterator[bytes | memoryview]: ...

    def write(self, path: str, content: bytes) -> None: ...

    def remove(self, path: str) -> None: ...

    def move(self, path: str, new_path: str) -> None: ...

    def is_published(self, path: str, staged: StagedFile) -> bool:
        """Whether the staged file is in place, and can therefore not be published again."""

    def publish(self, path: str, source: Path, staged: StagedFile) -> bool:
        """Put a staged file in place at one stroke. False if it was lost."""

    def sync(self, paths: Iterable[str] = ()) -> None:
        """Make changes to these paths last, and look at the place afresh from now on."""

    def remove_uploads(self) -> None: ...


class LocalFolder:
    def __init__(self, folders: Folders) -> None:
        self._home, self._out = folders.manifest_dir, folders.out

    def _path(self, path: str) -> Path:
        return Path(os.path.normpath(self._home / path))

    def signature(self, path: str) -> str | None:
        return signature(self._path(path)) or ("a broken link" if self._path(path).is_symlink() else None)

    def size(self, path: str) -> int | None:
        return self._path(path).stat().st_size if self._path(path).is_file() else None

    def read(self, path: str, start: int = 0, size: int | None = None) -> Iterator[bytes | memoryview]:
        return read_range(self._path(path), start, size)

    def write(self, path: str, content: bytes) -> None:
        write_atomically(self._path(path), content, durable=True)

    def remove(self, path: str) -> None:
        self._path(path).unlink(missing_ok=True)
        with suppress(OSError):
            for folder in self._path(path).parents:
                if folder in (self._out, self._home):
                    break
                folder.rmdir()

    def move(self, path: str, new_path: str) -> None:
        _rename(self._path(path), self._path(new_path))
        self.remove(path)

    def is_published(self, path: str, staged: StagedFile) -> bool:
        return _matches(self._path(path), staged)

    def publish(self, path: str, source: Path, staged: StagedFile) -> bool:
        if not _matches(source, staged):
            return self.is_published(path, staged)
        _rename(source, self._path(path))
        return True

    def sync(self, paths: Iterable[str] = ()) -> None:
        folders = {self._path(path).parent for path in paths}
        for folder in folders | {folder.parent for folder in folders - {self._home, self._out}}:
            with suppress(FileNotFoundError):
                sync(folder)

    def remove_uploads(self) -> None:
        pass


def _matches(path: Path, staged: StagedFile) -> bool:
    with suppress(FileNotFoundError):
        status = path.stat()
        return (status.st_size, status.st_mtime_ns) == (staged.size, staged.modified)
    return False


def _rename(source: Path, target: Path) -> None:
    """Across file systems the source stays, and a synced copy is renamed, so that no reader's file ever changes."""
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        source.replace(target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        draft = target.with_name(f".{target.name}.tokenmill")
        try:
            shutil.copyfile(source, draft)
            sync(draft)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
