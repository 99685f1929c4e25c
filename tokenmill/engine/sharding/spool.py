"""The spool: a folder through which one worker feeds a file's pieces to all the others.

The feeder writes a piece's data, then a ticket that describes it. The flow takes the ticket and hands the shard to
a worker, and the data is removed when that is done. Nothing but files passes between them, so it works on a cluster.
"""

import os
import secrets
import threading
import time
from contextlib import suppress
from pathlib import Path

from tokenmill.engine.core.disk import read_checked
from tokenmill.engine.core.errors import TransientError
from tokenmill.engine.core.files import encode_checked
from tokenmill.engine.core.step import step
from tokenmill.engine.encode.shard import entry_key
from tokenmill.engine.recipe.job import Job
from tokenmill.engine.sharding.split import Cuts, apportion, finished, shard_of
from tokenmill.engine.sharding.unpack import spooled_paths, unpack
from tokenmill.engine.sources.model import Piece, Quota, Shard
from tokenmill.engine.sources.reading import content_key, release
from tokenmill.engine.storage import cache, store

POLL_SECONDS = 0.01
_OPEN = "open"
"""A file that the flow touches for as long as it wants pieces."""
_HEARTBEAT_SECONDS, _SILENCE_SECONDS = 20, 600


def _ticket(stem: Path, number: int) -> Path:
    return Path(f"{stem}-{number}.ticket")


class Spool:
    """The flow's side. Its folder is made when the first feeder needs it."""

    def __init__(self, job: Job, stopping: threading.Event) -> None:
        self.folder = cache.spool_folder(job.folders) / secrets.token_hex(4)
        self._stopping, self._lock = stopping, threading.Lock()
        self._opened = self._closed = False
        self._handed_out: set[str] = set()

    def stem(self, uncut: Shard) -> Path:
        """The start of the names of a file's pieces."""
        with self._lock:
            if not self._opened and not self._closed:
                self._opened = True
                self.folder.mkdir(parents=True)
                (self.folder / _OPEN).touch()
                threading.Thread(target=self._keep_open, daemon=True).start()
        return self.folder / f"{uncut.source}-{uncut.first_file}"

    def _keep_open(self) -> None:
        while not self._stopping.wait(_HEARTBEAT_SECONDS) and not self._closed:
            with suppress(OSError):
                os.utime(self.folder / _OPEN)
        self.close()

    def announced(self, uncut: Shard, number: int) -> Piece | None:
        """A file's piece, if its feeder has got that far."""
        ticket = _ticket(self.stem(uncut), number)
        # Listing the folder sees new files at once where NFS would remember that a name was missing.
        with suppress(FileNotFoundError):
            if ticket.name in os.listdir(self.folder):  # noqa: PTH208
                return read_checked(ticket, Piece)
        return None

    def hand_out(self, uncut: Shard, piece: Piece, number: int) -> Shard:
        shard = shard_of(uncut, piece, spooled_paths(uncut, self.stem(uncut), number) if piece.content else ())
        with self._lock:
            self._handed_out = {path for path in self._handed_out if Path(path).exists()} | set(shard.spooled)
        return shard

    def forget(self, uncut: Shard) -> None:
        """Remove the tickets of a file whose feeder has ended."""
        cache.discard(*self.folder.glob(f"{self.stem(uncut).name}-*.ticket"))

    def close(self) -> None:
        """Stop the feeders, and remove all but the pieces that workers have."""
        with self._lock, suppress(OSError):
            self._closed = True
            cache.discard(self.folder / _OPEN)
            cache.discard(*(path for path in self.folder.iterdir() if str(path) not in self._handed_out))


@step("shard", lane="io")
def feed(job: Job, uncut: Shard, quota: Quota | None, *, stem: Path, room: int) -> Cuts:
    """Unpack a file into the spool, keeping at most `room` pieces there. A retry goes on where the last try ended."""
    cuts = Cuts()
    waiting: list[str] = []
    # A piece is written under a name of this try's own, since a worker may be reading the last try's.
    drafts = stem.with_name(f".{stem.name}-{secrets.token_hex(4)}")
    try:
        for number, draft in enumerate(apportion(job, uncut, unpack(job, uncut, drafts), quota, cuts)):
            cuts.pieces.append(draft.piece)
            cuts.size += draft.size
            paths = spooled_paths(uncut, stem, number)
            try:
                if not _ticket(stem, number).exists():
                    _announce(job, draft, paths, _ticket(stem, number))
            finally:
                release(job, draft)
            waiting = _wait_for_room(stem.parent, [*waiting, paths[0]], room)
    except FileNotFoundError:
        _heartbeat(stem.parent)  # Closing the spool removes drafts.
        raise
    return finished(job, uncut, quota, cuts)


def _announce(job: Job, draft: Shard, paths: tuple[str, ...], ticket: Path) -> None:
    if draft.spooled and not (job.tokenizers and store.is_intact(job, _entry(job, draft))):
        for old, new in zip(draft.spooled, paths, strict=True):
            Path(old).replace(new)
    # Unlike other cache files, this must not bring a folder back that the flow has removed.
    unfinished = ticket.with_suffix(f".{secrets.token_hex(4)}")
    unfinished.write_text(encode_checked(draft.piece), encoding="utf-8")
    unfinished.replace(ticket)


def _heartbeat(folder: Path) -> int:
    try:
        return (folder / _OPEN).stat().st_mtime_ns
    except FileNotFoundError:
        raise InterruptedError("the build is stopping") from None


def _wait_for_room(folder: Path, waiting: list[str], room: int) -> list[str]:
    """Return the pieces that are still in the spool, once they are fewer than `room`."""
    heard, heard_at = None, 0.0
    while True:
        beat = _heartbeat(folder)
        if len(waiting := [path for path in waiting if Path(path).exists()]) < room:
            return waiting
        if beat != heard:
            heard, heard_at = beat, time.monotonic()
        elif time.monotonic() - heard_at > _SILENCE_SECONDS:
            raise TransientError("The build that this worker was feeding has gone silent.")
        time.sleep(POLL_SECONDS)


def _entry(job: Job, shard: Shard) -> str:
    return entry_key(job, content_key(job, shard))


def all_stored(uncut: Shard, job: Job, cuts: Cuts) -> bool:
    """Whether no worker will need a piece of this file, so that it need not be unpacked."""
    entries = (_entry(job, shard_of(uncut, piece)) for piece in cuts.pieces if piece.content)
    return bool(job.tokenizers) and all(store.path_of(job, entry).exists() for entry in entries)
