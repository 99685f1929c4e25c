"""One build at a time in a folder."""

from collections.abc import Iterator
from contextlib import contextmanager

import filelock

from tokenmill.engine.errors import TokenmillError
from tokenmill.engine.job import Folders


@contextmanager
def hold_folder(folders: Folders, *, wait: bool = False) -> Iterator[None]:
    folders.private.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folders.private / "lock", thread_local=False)
    try:
        lock.acquire(blocking=wait)
    except filelock.Timeout:
        raise TokenmillError(
            f"{folders.home} is busy: another tokenmill is working in it. Pass --wait, or choose another --out."
        ) from None
    try:
        yield
    finally:
        lock.release()
