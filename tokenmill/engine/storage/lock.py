"""One build at a time in a folder, on any number of hosts."""

import errno
import fcntl
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tokenmill.engine.core.disk import nearest_existing
from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.recipe.job import Folders
from tokenmill.engine.storage.lease import Busy, Claims, FolderClaims, Lease

TAKEN_OVER = "taken-over"
"""Marks a folder whose last holder may yet wake up and write, until a build has moved out of its way."""
_NO_FLOCK = {errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.EINVAL}
_DISK_FULL = {errno.ENOSPC, errno.EDQUOT}


class Lock(ExitStack):
    """The locks and leases that one holder has on a place."""

    def __init__(self) -> None:
        super().__init__()
        self.leases: list[Lease] = []

    def add_lease(self, claims: Claims, name: str, *, wait: bool) -> None:
        _when_free(lambda: self._lease(claims, name), name, wait=wait)

    def _lease(self, claims: Claims, name: str) -> None:
        self.leases.append(Lease(claims, name))
        self.callback(self.leases[-1].release)

    def take(self, path: Path, name: str) -> None:
        """Hold `flock` and a lease together, since some file systems lack the first or keep it to one host."""
        locked = self.enter_context(_flock(path))
        try:
            self._lease(FolderClaims(path), name)
        except BaseException as error:
            # A full disk must not stop the command that frees it.
            if not (locked and isinstance(error, OSError) and error.errno in _DISK_FULL):
                self.close()
                raise

    def confirm(self) -> None:
        """Raises TokenmillError if another holder has taken over."""
        for lease in self.leases:
            lease.confirm()


@contextmanager
def hold_folder(folders: Folders, *, wait: bool = False) -> Iterator[Lock]:
    """Lock the folder, creating it if need be. A folder that is created and then stays empty is removed again."""
    new = [folder for folder in (folders.private, *folders.private.parents) if not os.path.lexists(folder)]
    try:
        with ExitStack() as stack:
            try:
                lock = stack.enter_context(
                    hold(folders.private / "lock", folders.shown(folders.manifest_dir), wait=wait)
                )
            except OSError as error:
                raise TokenmillError(
                    f"Cannot write to {folders.manifest_dir}: {_obstacle(folders.private, error)}"
                ) from None
            if any(lease.took_over for lease in lock.leases):
                (folders.private / TAKEN_OVER).touch()
            yield lock
    finally:
        with suppress(OSError):
            for folder in new:
                folder.rmdir()


def _obstacle(folder: Path, error: OSError) -> str:
    nearest = nearest_existing(folder)
    cause = error.strerror if nearest.is_dir() else f"{nearest} is not a folder"
    return f"{cause}. Choose another --out."


@contextmanager
def hold(path: Path, name: str, *, wait: bool) -> Iterator[Lock]:
    with Lock() as lock:
        _when_free(lambda: lock.take(path, name), name, wait=wait)
        yield lock


def _when_free(take: Callable[[], None], name: str, *, wait: bool) -> None:
    while True:
        try:
            return take()
        except Busy as busy:
            if not wait:
                raise TokenmillError(
                    f"{name} is busy: {busy.holder} is working in it. Pass --wait, or choose another --out."
                ) from None
            time.sleep(0.25)


@contextmanager
def _flock(path: Path) -> Iterator[bool]:
    """Yields whether the file system has such locks."""
    while True:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            file = path.open("ab")
        except FileNotFoundError:
            if path.parent.exists():
                raise
            continue  # The last holder removed its empty folder as it left.
        with file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                locked = True
            except BlockingIOError:
                raise Busy from None
            except OSError as error:
                if error.errno not in _NO_FLOCK:
                    raise
                locked = False
            if locked and not _is_still_at(path, file.fileno()):
                continue  # The last holder removed this file as it left.
            try:
                yield locked
            finally:
                with suppress(OSError):
                    path.unlink()
            return


def _is_still_at(path: Path, descriptor: int) -> bool:
    with suppress(FileNotFoundError):
        return os.path.samestat(path.stat(), os.fstat(descriptor))
    return False
