"""Which cache files each output folder still has a use for, and which folders are being built right now."""

import math
import os
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

from msgspec import Struct

from tokenmill.engine.disk import read_sealed
from tokenmill.engine.errors import TokenmillError
from tokenmill.engine.files import key_of, seal, write_atomically
from tokenmill.engine.job import PRIVATE_FOLDER, Folders
from tokenmill.engine.lock import hold

DAY = 24 * 60 * 60
GRACE = 30 * DAY
"""How long the cache waits for a folder that was moved or removed, or for a build to be resumed."""
_READY_MADE = 7 * DAY
"""A running build may have found files of any age, so those from this long before its start are kept too."""


class Claim(Struct):
    home: str
    """From the cache folder, so that the two can move together."""
    builds: dict[str, list[str]]
    """The files of each recent way of tokenizing, oldest first."""
    version: int = 1

    @property
    def files(self) -> set[str]:
        return {name for names in self.builds.values() for name in names}


def claims_folder(cache: Path) -> Path:
    return cache / "claims"


def home_from_cache(folders: Folders) -> str:
    return os.path.relpath(folders.home, folders.cache)


def claim_path(folders: Folders) -> Path:
    return claims_folder(folders.cache) / f"{key_of(home_from_cache(folders))}.claim"


def read_claim(path: Path) -> Claim | None:
    return read_sealed(path, Claim)


def is_claimed(folders: Folders) -> bool:
    """False once the folder has been cleaned."""
    return claim_path(folders).exists()


def is_shared(folders: Folders) -> bool:
    return not folders.cache.is_relative_to(folders.private)


def home_exists(path: Path, home: str) -> bool:
    try:
        (path.parent.parent / home / PRIVATE_FOLDER).stat()
    except (FileNotFoundError, NotADirectoryError):
        return False
    except PermissionError:
        pass  # Another user's, which must be taken to be there.
    return True


def shared_claims(folders: Folders) -> list[Path]:
    """The folder's claims in caches outside it, so that cleaning it needs no option to find them."""
    return list(map(Path, read_sealed(folders.private / "claims", list[str]) or []))


def turn(cache: Path) -> AbstractContextManager[object]:
    """Held to sweep, and for a moment to start a build, so that no sweep overlooks one."""
    return hold(claims_folder(cache) / "lock", str(cache), wait=True)


@contextmanager
def in_use(folders: Folders) -> Iterator[None]:
    """Tell those who share the cache of a build. If it fails, what it stored stays safe until it is resumed."""
    if not is_shared(folders):
        yield
        return
    path = claim_path(folders)
    started = path.with_suffix(".started")
    with ExitStack() as stack:
        with turn(folders.cache):
            stack.enter_context(hold(path.with_suffix(".running"), str(folders.home), wait=True))
            path.with_suffix(".stopped").unlink(missing_ok=True)
            if not started.exists():
                write_atomically(started, seal(home_from_cache(folders)).encode())
            unfinished_builds(folders)  # What this build stores is not to be kept for those that have stopped.
        if path not in (known := shared_claims(folders)):
            write_atomically(folders.private / "claims", seal([*map(str, known), str(path)]).encode())
        yield
        started.unlink(missing_ok=True)


def unfinished_builds(folders: Folders) -> list[tuple[float, float]]:
    """For each other folder's unfinished build, between which times its files were made. Call this in one's `turn`."""
    spans = []
    for started in claims_folder(folders.cache).glob("*.started"):
        if started.stem == claim_path(folders).stem:
            continue
        with suppress(FileNotFoundError):
            began, stopped = started.stat().st_mtime, started.with_suffix(".stopped")
            if _is_held(started.with_suffix(".running")):
                spans.append((began - _READY_MADE, math.inf))
                continue
            try:
                home = read_sealed(started, str)
                if began < time.time() - GRACE or (home and not home_exists(started, home)):
                    forget_unfinished(started)
                    continue
                # A killed build cannot say when it stopped, so the first to notice does.
                if not stopped.exists():
                    stopped.touch()
                spans.append((began, stopped.stat().st_mtime))
            except PermissionError:
                spans.append((began, math.inf))
    return spans


def forget_unfinished(path: Path) -> None:
    for suffix in (".started", ".stopped"):
        path.with_suffix(suffix).unlink(missing_ok=True)


def _is_held(lock: Path) -> bool:
    try:
        with hold(lock, str(lock), wait=False):
            return False
    except (TokenmillError, PermissionError):
        return True
