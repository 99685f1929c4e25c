"""Files, folders and globs on this machine."""

import os
import stat
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from urllib.parse import unquote, urlsplit

from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.core.files import signature
from tokenmill.engine.recipe.job import PRIVATE_FOLDER, Folders
from tokenmill.engine.sources.backends.base import Backend, Found, FoundFile
from tokenmill.engine.sources.backends.short_names import advice_for
from tokenmill.engine.sources.model import File
from tokenmill.engine.sources.patterns import Parts, covers, is_hidden, may_hold_matches, split_glob
from tokenmill.engine.sources.settings import Address, ListSettings
from tokenmill.engine.storage.cache import is_cache
from tokenmill.engine.storage.manifest import MANIFEST
from tokenmill.engine.storage.previous import Previous, record_path


def _root_and_pattern(address: Address) -> tuple[str, Parts]:
    path = unquote(urlsplit(address.url).path) if address.url.startswith("file://") else address.url
    path = os.path.expanduser(path)  # noqa: PTH111 - the spelling stays, as it names the files
    return (path, ()) if os.path.lexists(path) else split_glob(path, os.path.lexists)


def _printable(name: str) -> str:
    return os.fsencode(name).decode(errors="backslashreplace")


def _entry(address: Address, relative: str, name: str, path: str) -> FoundFile:
    size, modified, inode, problem = 0, 0.0, "", None
    # The signature comes first, so that a change between the two calls is noticed when the file is read.
    try:
        signed, status = signature(path), os.stat(path)  # noqa: PTH116
        size, modified = status.st_size, status.st_mtime
        # Any other file is known by its real path, since some mounts make up inode numbers.
        if status.st_nlink > 1:
            inode = f"{status.st_dev}-{status.st_ino}"
        if not stat.S_ISREG(status.st_mode):
            problem = "is a pipe or a device, which cannot be read twice. Save it as a file"
    except OSError as error:
        signed, problem = None, f"cannot be opened ({error.strerror}). Mend the link or the permissions, or remove it"
    file = File(name=_printable(name), path=path, size=size, signature=signed or "", origin=address.origin, inode=inode)
    return FoundFile(_printable(relative), file, modified, problem=problem)


def _own_files(folders: Folders) -> frozenset[str]:
    """What the last build into this folder wrote."""
    return _written(folders, signature(record_path(folders)), signature(folders.manifest_dir / MANIFEST))


@lru_cache(maxsize=8)  # A shell may have expanded a glob into thousands of sources.
def _written(folders: Folders, *signatures: str | None) -> frozenset[str]:
    return frozenset(os.path.normpath(folders.manifest_dir / path) for path in Previous(folders).built.files)


class _Walk:
    def __init__(self, address: Address, folders: Folders, pattern: Parts, prefix: str) -> None:
        self.address, self.pattern, self.prefix = address, pattern, prefix
        self.folders, self.own_files = folders, set(_own_files(folders))
        self.passed_over: list[str] = []
        self.followed: set[str] = set()

    def entries(self, folder: Path, parts: Parts, above: tuple[Path, ...]) -> Iterator[FoundFile]:
        try:
            children = sorted(os.scandir(folder), key=lambda child: child.name)
        except PermissionError:
            raise TokenmillError(f"Cannot list {folder}: permission denied. Make it readable, or move it.") from None
        is_output = folder in (self.folders.out, self.folders.manifest_dir)
        if any(child.name == PRIVATE_FOLDER for child in children):
            self.own_files |= (written := _own_files(Folders(folder, folder, self.folders.cache)))
            is_output |= bool(written)
        if is_output and parts:
            self._pass_over(parts, "/ (only tokenmill's output there)")
        for child in children:
            inner = (*parts, child.name)
            relative, path = "/".join(inner), os.path.realpath(child) if child.is_symlink() else child.path
            if not (os.path.isdir(path) if child.is_symlink() else child.is_dir()):  # noqa: PTH112
                if covers(inner, self.pattern) and path not in self.own_files:
                    yield _entry(self.address, relative, self.prefix + relative, path)
            elif may_hold_matches(inner, self.pattern) and Path(path) not in above and child.name != PRIVATE_FOLDER:
                if is_hidden(child.name, self.pattern):
                    if child.name != "__pycache__":  # Too many to mention, and never data.
                        self._pass_over(inner, "/")
                elif is_cache(Path(path), self.folders) or f"{path}.bin" in self.own_files:
                    self._pass_over(inner, "/ (a cache)")  # Megatron keeps its own under the data's prefix.
                elif child.path not in self.followed:
                    # A folder is entered under each of its names, since one of them may say that it is held out.
                    if child.is_symlink():
                        self.followed.add(child.path)
                    yield from self.entries(Path(path), inner, (*above, Path(path)))

    def _pass_over(self, folder: Parts, remark: str) -> None:
        if "**" in self.pattern or len(folder) < len(self.pattern) or covers(folder, self.pattern):
            self.passed_over.append(_printable("/".join(folder)) + remark)


class LocalBackend(Backend):
    def check(self, address: Address) -> int:
        root, pattern = _root_and_pattern(address)
        try:
            status = Path(root).stat()
        except (FileNotFoundError, NotADirectoryError):
            if pattern:
                raise TokenmillError(f"{address.name} matches no files: there is no folder {root}.") from None
            raise TokenmillError(f"{address.name}: no such file or folder. {advice_for(address.name)}") from None
        except (OSError, ValueError) as error:
            raise TokenmillError(f"{address.name}: {getattr(error, 'strerror', error)}. Check the path.") from None
        return status.st_size if stat.S_ISREG(status.st_mode) else 0

    def find(self, settings: ListSettings, address: Address) -> Found:
        self.check(address)
        root, pattern = _root_and_pattern(address)
        real = Path(root).resolve()
        if is_cache(real, settings.folders):
            return Found([], pattern, [f"{root} (a cache)"])
        if real.is_dir():
            walk = _Walk(address, settings.folders, pattern, root if not root or root.endswith("/") else root + "/")
            return Found(list(walk.entries(real, (), (real,))), pattern, walk.passed_over)
        if str(real) in _own_files(settings.folders) or real.is_relative_to(settings.folders.private):
            raise TokenmillError(f"{address.name} is a file that this build would replace. Choose another --out.")
        return Found([_entry(address, Path(root).name, root, str(real))])


BACKEND = LocalBackend()
