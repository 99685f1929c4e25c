"""What stays in the cache, and what goes.

The cache is a marked folder inside --cache-dir, and nothing outside it is ours. A build pins each file as it comes
to use it. What no output folder pins is garbage, whatever its name or age.

    pins/FOLDER/builds        the output folder's recent builds
    pins/FOLDER/BUILD.pins    the files of one of them, a line each
    pins/FOLDER/running       a lock, held while the folder is built
"""

import os
import shutil
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path, PurePath

from msgspec import Struct

from tokenmill.engine.core.disk import read_checked, size_on_disk
from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.core.files import encode_checked, key_of, write_atomically
from tokenmill.engine.recipe import Recipe
from tokenmill.engine.recipe.job import CACHE_FOLDER, Folders, is_output_folder
from tokenmill.engine.storage.cache import version_1
from tokenmill.engine.storage.lock import hold

KEPT_BUILDS = 4
"""A build keeps its files until so many later ones have finished in its folder. Trials count only against trials."""
GRACE_SECONDS = 30 * 24 * 60 * 60
"""How long the pins of a missing output folder last. It may have been moved, or lie on another host's disk."""

# Backup tools know this signature, and skip the folder.
_MARK = "CACHEDIR.TAG"
_MARK_TEXT = b"Signature: 8a477f597d28d172789f06886806bc55\n# tokenmill's cache. It may delete anything in here.\n"
_TRIAL = "trial-"


class _Builds(Struct):
    manifest_dir: str
    """The output folder, from the cache, so that the two can move together."""
    last_run: float
    finished: dict[str, bool]
    """By the build's key, in the order of their latest runs."""


class Cache:
    """One build's use of the cache."""

    def __init__(self, folders: Folders, build: str) -> None:
        self._root, self._folder, self._build = folders.cache, _pins_folder(folders), build
        self._path = self._folder / f"{build}.pins"
        self._pinned, self._used, self._lock = _read_pins([self._path]), set[str](), threading.Lock()
        saved = read_checked(self._folder / "builds", _Builds)
        finished = {path.stem: False for path in self._folder.glob("*.pins")} | (saved.finished if saved else {})
        self.is_warm = finished.pop(build, False)
        """This build has finished before, and its files have not been cleaned away since."""
        self._builds = _Builds(
            os.path.relpath(folders.manifest_dir, self._root), time.time(), finished | {build: self.is_warm}
        )
        self._save()

    def _save(self) -> None:
        write_atomically(self._folder / "builds", encode_checked(self._builds).encode())

    def pin(self, paths: Iterable[Path | str]) -> None:
        """Keep these files or folders, however the build ends. A relative path starts at the cache."""
        names = {os.path.relpath(self._root / path, self._root) for path in paths}
        names = {name for name in names if not name.startswith("..")}
        with self._lock:
            self._used |= names
            if new := names - self._pinned:
                with self._path.open("a") as file:
                    file.write("\n" + "\n".join(new))
                self._pinned |= new

    def finish(self) -> None:
        """Pin only what this run used, let outdated builds go, and delete the garbage."""
        # The build is committed, and another user's files or a full disk must not make it look failed.
        with suppress(OSError), _locked(self._root):
            before = _read_pins(self._folder.glob("*.pins"))
            write_atomically(self._path, "\n".join(self._used).encode())
            finished = self._builds.finished
            finished[self._build] = True
            later = 0
            for build in reversed(list(finished)):
                if build.startswith(_TRIAL) != self._build.startswith(_TRIAL):
                    continue
                if later < KEPT_BUILDS:
                    later += finished[build]
                else:
                    del finished[build]
                    discard(self._folder / f"{build}.pins")
            self._save()
            _collect(self._root, self._folder, before)


@contextmanager
def in_use(folders: Folders, recipe: Recipe) -> Iterator[Cache]:
    """Call this under the output folder's lock, before anything is written to the cache."""
    is_new = _is_private(folders) and not folders.cache.parent.exists()
    _mark(folders)
    with ExitStack() as stack:
        if is_new:
            stack.callback(_discard_if_unused, folders)
        with _locked(folders.cache):  # No sweep may overlook a build that is starting.
            stack.enter_context(hold(_pins_folder(folders) / "running", str(folders.manifest_dir), wait=True))
            cache = Cache(folders, (_TRIAL if recipe.is_trial else "") + key_of(recipe.token_settings()))
            discard(spool_folder(folders), *version_1.leftovers(folders))
        if not _is_private(folders) and (path := _pins_folder(folders)) not in (known := _pins_elsewhere(folders)):
            write_atomically(folders.private / "pins", encode_checked([*map(str, known), str(path)]).encode())
        yield cache


def _discard_if_unused(folders: Folders) -> None:
    """A command that is refused at its start must leave no folder behind."""
    if not any(folders.cache.glob("pins/*/*.pins")):
        discard(folders.cache.parent)


def release(folders: Folders) -> tuple[int, dict[Path, int]]:
    """Free all that an output folder holds in any cache. Returns the bytes freed, and those that stay in each."""
    freed, kept = 0, {}
    for path in version_1.leftovers(folders):
        freed += path.stat().st_size if path.is_file() else size_on_disk(path)
        discard(path)
    for pins in [*_pins_elsewhere(folders), _pins_folder(folders)]:
        if not is_marked(root := pins.parent.parent):
            continue
        before = size_on_disk(root)
        with _locked(root):
            # A copy of an output folder lists the same pins, which are still the original's.
            builds = read_checked(pins / "builds", _Builds)
            is_ours = (
                not builds
                or (root / builds.manifest_dir).resolve() == folders.manifest_dir
                or not _exists(root, builds)
            )
            released = _read_pins(pins.glob("*.pins")) if is_ours else set()
            if is_ours:
                discard(pins)
            _collect(root, None, released)
        after = size_on_disk(root)
        freed += before - after
        if any(path.is_dir() for path in (root / "pins").iterdir()):
            kept[root.parent] = after
    return freed, kept


def discard(*paths: Path | str) -> None:
    """Delete files or folders that are damaged or have served their purpose. Links are never followed."""
    for path in map(Path, paths):
        with suppress(FileNotFoundError):
            if path.is_symlink() or not path.is_dir():
                path.unlink()
            else:
                shutil.rmtree(path)


def is_cache(folder: Path, folders: Folders) -> bool:
    """Whether a folder is any build's cache, or one that release 0.1.0 filled for this build."""
    return (folder.name == CACHE_FOLDER and is_marked(folder)) or (
        folder == folders.cache.parent and version_1.was_used(folder)
    )


def is_marked(folder: Path) -> bool:
    return os.path.isfile(folder / _MARK)  # noqa: PTH113 - Path raises for a folder that cannot be entered


def spool_folder(folders: Folders) -> Path:
    return folders.cache / "spool" / _pins_folder(folders).name


def _mark(folders: Folders) -> None:
    root = folders.cache
    if is_marked(root):
        return
    try:
        root.mkdir(parents=True, exist_ok=True)
        # The mark is looked for again, since another build may be starting too.
        if not _is_private(folders) and any(root.iterdir()) and not is_marked(root):
            raise TokenmillError(f"{root} is not marked as tokenmill's cache. Move it, or choose another --cache-dir.")
        (root / _MARK).write_bytes(_MARK_TEXT)
    except (PermissionError, NotADirectoryError, FileExistsError) as error:
        raise TokenmillError(f"Cannot write to {root.parent}: {error.strerror}. Choose another --cache-dir.") from None


def _is_private(folders: Folders) -> bool:
    return folders.cache.is_relative_to(folders.private)


def _pins_folder(folders: Folders) -> Path:
    return folders.cache / "pins" / key_of(os.path.relpath(folders.manifest_dir, folders.cache))


def _pins_elsewhere(folders: Folders) -> list[Path]:
    """The folder's pins in caches outside it, so that cleaning it needs no option to find them."""
    return list(map(Path, read_checked(folders.private / "pins", list[str]) or []))


def _locked(root: Path) -> AbstractContextManager[object]:
    return hold(root / "pins" / "lock", str(root), wait=True)


def _read_pins(paths: Iterable[Path]) -> set[str]:
    names: set[str] = set()
    for path in paths:
        with suppress(FileNotFoundError):
            names.update(path.read_text(errors="replace").split("\n"))
    return names - {""}


def _exists(root: Path, builds: _Builds) -> bool:
    return is_output_folder(root / builds.manifest_dir)


def _is_running(pins: Path) -> bool:
    if not any(pins.glob("running*")):
        return False
    try:
        with hold(pins / "running", str(pins), wait=False):
            return False
    except (TokenmillError, PermissionError):
        return True


def _collect(root: Path, own: Path | None, released: set[str]) -> None:
    """Delete what nothing pins. `released` is what the folder `own` pinned until now."""
    pinned, others_run = {_MARK, "pins"}, False
    for pins in filter(Path.is_dir, list((root / "pins").iterdir())):
        builds, running = read_checked(pins / "builds", _Builds), pins != own and _is_running(pins)
        others_run |= running
        if builds and not running and not _exists(root, builds) and builds.last_run < time.time() - GRACE_SECONDS:
            discard(pins)
        else:
            pinned |= _read_pins(path for path in pins.iterdir() if path.suffix == ".pins")
    # A running build pins a file only once its task ends, so beside one nothing of unknown origin may go.
    known = pinned | released if others_run else pinned
    parents = {str(parent) for folder in set(map(os.path.dirname, known)) for parent in PurePath(folder, "_").parents}
    for name in list(_unpinned(root, "", pinned, parents)):
        if name in released or not others_run:
            with suppress(PermissionError):
                discard(root / name)


def _unpinned(root: Path, folder: str, pinned: set[str], parents: set[str]) -> Iterator[str]:
    for entry in os.scandir(root / folder):
        name = folder + entry.name
        if name in parents and name not in pinned and entry.is_dir(follow_symlinks=False):
            yield from _unpinned(root, f"{name}/", pinned, parents)
        elif name not in pinned and not (folder.startswith("tokenizers/") and entry.is_file()):
            yield name  # The few small records beside the tokenizers stay, since they ban faulty engines.
