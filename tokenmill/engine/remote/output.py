"""An output folder in a bucket.

The commit is that of a local folder, with the same journal. A bucket cannot rename, so workers upload the staged
files in pieces, and the commit joins those into the final objects inside the store.
"""

import posixpath
import shutil
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from typing import TypeVar

from msgspec import Struct

from tokenmill.engine.errors import TokenmillError
from tokenmill.engine.files import key_of, seal, stamp, unseal, write_atomically
from tokenmill.engine.job import PRIVATE_FOLDER, Folders, Job
from tokenmill.engine.lease import Lease
from tokenmill.engine.lock import Confirm, take_turn
from tokenmill.engine.outcome import Outcome
from tokenmill.engine.output.commit import Journal
from tokenmill.engine.output.manifest import MANIFEST
from tokenmill.engine.output.previous import RUN, Previous
from tokenmill.engine.output.staging import staged_path
from tokenmill.engine.remote.bucket import Bucket, BucketClaims

Item = TypeVar("Item")
Result = TypeVar("Result")

STAGING = f"{PRIVATE_FOLDER}/staging"
PIECE_SIZE = 1 << 28
_MOST_PIECES = 10_000
"""Of one object in S3."""
_JOURNAL = f"{PRIVATE_FOLDER}/journal"
_RECORD = f"{PRIVATE_FOLDER}/built"
_REQUESTS_AT_ONCE = 16


class Piece(Struct):
    path: str
    """Of the file that it is part of."""
    start: int
    size: int
    name: str
    """In the bucket. Equal content has an equal name, so an upload that was cut short goes on where it stopped."""


class Uploaded(Outcome):
    name: str
    stamp: str | None


class RemoteJournal(Struct):
    journal: Journal
    pieces: dict[str, dict[str, str | None]]
    """For each file, the names and stamps of its pieces, in order."""


def cut_into_pieces(folders: Folders, journal: Journal) -> Iterator[Piece]:
    for path in journal.moves:
        staged = staged_path(folders, path)
        size, content = staged.stat().st_size, journal.built.files[path].content or stamp(staged)
        step = max(PIECE_SIZE, -(-size // _MOST_PIECES))
        for start in range(0, max(size, 1), step):
            yield Piece(path, start, min(step, size - start), f"{STAGING}/{key_of(path, content, start, step)}")


def upload_piece(job: Job, piece: Piece) -> Uploaded:
    bucket = Bucket(job.folders.remote_out)
    bucket.upload(piece.name, staged_path(job.folders, piece.path), piece.start, piece.size)
    return Uploaded(name=piece.name, stamp=bucket.stamp(piece.name), size=piece.size)


class RemotePrevious(Previous):
    def __init__(self, folders: Folders, bucket: Bucket) -> None:
        self._list = cache(bucket.list)
        super().__init__(folders)

    def stamp_of(self, path: str) -> str | None:
        return self._list(posixpath.dirname(path)).get(path)

    def exists(self, path: str) -> bool:
        return self.stamp_of(path) is not None


class RemoteOutput:
    def __init__(self, folders: Folders, bucket: Bucket, confirm: Confirm) -> None:
        self.bucket, self._folders, self._confirm = bucket, folders, confirm

    def previous(self) -> Previous:
        """Finish a commit that was cut short, by any machine, and then see what the bucket holds."""
        with suppress(ValueError):
            if content := self.bucket.read(_JOURNAL):
                self._apply(unseal(content.decode(), RemoteJournal))
        for name in (_RECORD, MANIFEST):
            if (content := self.bucket.read(name)) is None:
                (self._folders.home / name).unlink(missing_ok=True)
            else:
                write_atomically(self._folders.home / name, content)
        (self._folders.home / RUN).unlink(missing_ok=True)
        return RemotePrevious(self._folders, self.bucket)

    def commit(self, remote: RemoteJournal) -> None:
        self._confirm()
        self.bucket.write(_JOURNAL, seal(remote).encode())
        if not self._apply(remote):
            raise TokenmillError(f"Objects vanished from {self.bucket.url}/{STAGING}. Run the same command again.")
        staged_path(self._folders, MANIFEST).replace(self._folders.home / MANIFEST)
        shutil.rmtree(self._folders.staging, ignore_errors=True)

    def upload_run(self) -> None:
        """A run that found nothing to commit has left its figures in the working folder."""
        with suppress(FileNotFoundError):
            self.bucket.write(RUN, (self._folders.home / RUN).read_bytes())

    def _apply(self, remote: RemoteJournal) -> bool:
        """Every step may be repeated. Returns whether the build is whole."""
        bucket, journal = self.bucket, remote.journal
        staged = bucket.list(STAGING)

        def move(path: str) -> bool:
            intact = all(staged.get(name, "") == stamp for name, stamp in remote.pieces[path].items())
            if intact:
                bucket.join(path, remote.pieces[path])
            journal.built.files[path].stamp = bucket.stamp(path) if intact else None
            return intact

        bucket.remove(MANIFEST)
        _for_each(bucket.remove, journal.removals)
        whole = all(_for_each(move, [path for path in journal.moves if path != MANIFEST]))
        self._confirm()
        whole = whole and move(MANIFEST)
        bucket.write(_RECORD, seal(journal.built).encode())
        bucket.remove(_JOURNAL)
        _for_each(bucket.remove, bucket.list(STAGING))
        return whole


def _for_each(request: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as threads:
        return list(threads.map(request, items))


@contextmanager
def hold_remote(folders: Folders, *, wait: bool) -> Iterator[RemoteOutput]:
    bucket = Bucket(folders.remote_out)
    claims = BucketClaims(bucket, f"{PRIVATE_FOLDER}/claims")
    lease = take_turn(lambda: Lease(claims, bucket.url), bucket.url, wait=wait)
    try:
        output = RemoteOutput(folders, bucket, lease.confirm)
        yield output
        output.upload_run()
    finally:
        lease.release()
