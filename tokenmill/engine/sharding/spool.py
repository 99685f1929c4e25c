"""The spool: a folder through which one worker feeds a file's pieces to all the others.

The feeder writes a piece's data, then a ticket that describes it. The flow takes the ticket and hands the shard to
a worker, and the data is removed when that is done. Nothing but files passes between them, so it works on a cluster.
"""

import os
import secrets
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future, wait
from contextlib import suppress
from pathlib import Path

from tokenmill.engine.core.disk import read_checked
from tokenmill.engine.core.errors import TokenmillError, TransientError
from tokenmill.engine.core.files import encode_checked
from tokenmill.engine.core.step import step
from tokenmill.engine.recipe.job import Folders
from tokenmill.engine.sharding.split import Cuts, ShardSettings, apportion, cuts_note, shard_of
from tokenmill.engine.sharding.unpack import spooled_paths, unpack
from tokenmill.engine.sources.model import Piece, Quota, Shard
from tokenmill.engine.sources.reading import content_key, release
from tokenmill.engine.storage import cache, notes, store

_POLL_SECONDS = 0.01
_OPEN = "open"
"""A file that the flow touches for as long as it wants pieces."""
_HEARTBEAT_SECONDS, _SILENCE_SECONDS = 20, 600


def _ticket(stem: Path, number: int) -> Path:
    return Path(f"{stem}-{number}.ticket")


class Spool:
    """The flow's side. Its folder is made when the first feeder needs it."""

    def __init__(self, folders: Folders, stopping: threading.Event) -> None:
        self.folder = cache.spool_folder(folders) / secrets.token_hex(4)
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

    def shards(self, uncut: Shard, feeder: Future[Cuts]) -> Iterator[Shard]:
        """A file's shards, as its feeder announces them. What came before any damage is still worth storing."""
        taken = 0
        while not (ended := feeder.done()) or isinstance(feeder.exception(), TokenmillError):
            if piece := self._announced(uncut, taken):
                yield self._hand_out(uncut, piece, taken)
                taken += 1
            elif ended:
                break
            else:
                wait([feeder], _POLL_SECONDS)
        cache.discard(*self.folder.glob(f"{self.stem(uncut).name}-*.ticket"))
        for number, piece in enumerate(feeder.result().pieces[taken:], taken):
            yield self._hand_out(uncut, piece, number)

    def _announced(self, uncut: Shard, number: int) -> Piece | None:
        """A file's piece, if its feeder has got that far."""
        ticket = _ticket(self.stem(uncut), number)
        # Listing the folder sees new files at once where NFS would remember that a name was missing.
        with suppress(FileNotFoundError):
            if ticket.name in os.listdir(self.folder):  # noqa: PTH208
                return read_checked(ticket, Piece)
        return None

    def _hand_out(self, uncut: Shard, piece: Piece, number: int) -> Shard:
        shard = shard_of(uncut, piece, spooled_paths(uncut, self.stem(uncut), number) if piece.content else ())
        with self._lock:
            self._handed_out = {path for path in self._handed_out if Path(path).exists()} | set(shard.spooled)
        return shard

    def close(self) -> None:
        """Stop the feeders, and remove all but the pieces that workers have."""
        with self._lock, suppress(OSError):
            self._closed = True
            cache.discard(self.folder / _OPEN)
            cache.discard(*(path for path in self.folder.iterdir() if str(path) not in self._handed_out))


@step("shard", lane="io")
def feed(
    settings: ShardSettings,
    uncut: Shard,
    quota: Quota | None,
    *,
    stem: Path,
    room: int,
    strict: bool,
    tokens_key: str | None,
) -> Cuts:
    """Unpack a file into the spool, keeping at most `room` pieces there. A retry goes on where the last try ended.

    A piece whose tokens are stored under `tokens_key` is only announced.
    """
    cuts = Cuts()
    waiting: list[str] = []
    # A piece is written under a name of this try's own, since a worker may be reading the last try's.
    drafts = stem.with_name(f".{stem.name}-{secrets.token_hex(4)}")
    try:
        for number, draft in enumerate(apportion(uncut, unpack(settings, uncut, drafts, strict=strict), quota, cuts)):
            cuts.pieces.append(draft.piece)
            cuts.size += draft.size
            paths = spooled_paths(uncut, stem, number)
            try:
                if not _ticket(stem, number).exists():
                    _announce(settings, draft, paths, _ticket(stem, number), tokens_key)
            finally:
                release(draft)
            waiting = _wait_for_room(stem.parent, [*waiting, paths[0]], room)
    except FileNotFoundError:
        _heartbeat(stem.parent)  # Closing the spool removes drafts.
        raise
    notes.remember(cuts_note(settings, uncut, quota), cuts.pieces)
    return cuts


def _announce(
    settings: ShardSettings, draft: Shard, paths: tuple[str, ...], ticket: Path, tokens_key: str | None
) -> None:
    if draft.spooled and not (tokens_key and store.is_intact(settings, _entry(settings, draft, tokens_key))):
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
        time.sleep(_POLL_SECONDS)


def _entry(settings: ShardSettings, shard: Shard, tokens_key: str) -> str:
    return store.entry_key(content_key(settings.folders, shard), tokens_key)


def all_stored(settings: ShardSettings, uncut: Shard, tokens_key: str | None, cuts: Cuts) -> bool:
    """Whether no worker will need a piece of this file, so that it need not be unpacked."""
    shards = (shard_of(uncut, piece) for piece in cuts.pieces if piece.content)
    return tokens_key is not None and all(
        store.path_of(settings, _entry(settings, shard, tokens_key)).exists() for shard in shards
    )
