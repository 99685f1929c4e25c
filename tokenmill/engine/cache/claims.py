"""Which cache files each output folder still has a use for, and which folders are being built right now."""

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


def claim_path(folders: Folders) -> Path:
    return claims_folder(folders.cache) / f"{key_of(os.path.relpath(folders.home, folders.cache))}.claim"


def read_claim(path: Path) -> Claim | None:
    return read_sealed(path, Claim)


def is_claimed(folders: Folders) -> bool:
    """False once the folder has been cleaned."""
    return claim_path(folders).exists()


def is_shared(folders: Folders) -> bool:
    return not folders.cache.is_relative_to(folders.private)


def home_exists(path: Path, claim: Claim) -> bool:
    try:
        (path.parent.parent / claim.home / PRIVATE_FOLDER).stat()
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
            if not started.exists():
                started.touch()
        if path not in (known := shared_claims(folders)):
            write_atomically(folders.private / "claims", seal([*map(str, known), str(path)]).encode())
        yield
        started.unlink(missing_ok=True)


def unfinished_builds(folders: Folders) -> Iterator[tuple[float, bool]]:
    """When each other folder's unfinished build started, and whether it is running. Call this in one's `turn`."""
    for started in claims_folder(folders.cache).glob("*.started"):
        if started.stem != claim_path(folders).stem:
            with suppress(FileNotFoundError):
                began, running = started.stat().st_mtime, _is_held(started.with_suffix(".running"))
                if running or began > time.time() - GRACE:
                    yield began, running
                else:
                    started.unlink()


def _is_held(lock: Path) -> bool:
    try:
        with hold(lock, str(lock), wait=False):
            return False
    except (TokenmillError, PermissionError):
        return True
