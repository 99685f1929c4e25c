"""Swap the staged build in, in a folder or a bucket. A journal lets any later command finish the swap."""

import os
import secrets
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct

from tokenmill.engine.core.errors import StaleStateError, TokenmillError
from tokenmill.engine.core.files import decode_checked, encode_checked, sync
from tokenmill.engine.output import staging
from tokenmill.engine.recipe.job import PRIVATE_FOLDER, Folders
from tokenmill.engine.storage.destination import Destination, StagedFile
from tokenmill.engine.storage.lock import Lock
from tokenmill.engine.storage.manifest import MANIFEST
from tokenmill.engine.storage.previous import RECORD, Built, Previous

Result = TypeVar("Result")
_JOURNAL = f"{PRIVATE_FOLDER}/journal"
_STEPS_AT_ONCE = 16


class Journal(Struct):
    built: Built
    moves: dict[str, StagedFile]
    removals: list[str]
    set_aside: dict[str, str]
    """What is in the way but not ours to delete, and its new path."""
    left: list[str] = []
    """The previous build's files that someone has changed. They are no longer ours, so they stay."""
    seen: dict[str, str | None] = {}
    """The signatures of the files to be replaced or removed, when that was decided."""


def prepare(previous: Previous, built: Built, derived: Mapping[str, Path | None]) -> Journal:
    """Decide what a commit will do, given where trainers keep what they derive from each data file."""
    folders, destination, before = previous.folders, previous.destination, previous.built.files
    destination.sync()
    previous.check_not_overwriting(built.files)
    seen = {path: destination.signature(path) for path in before.keys() | built.files.keys()}
    altered = {path for path in before if seen[path] and not previous.is_ours(path)}
    gone = [path for path in before if path not in built.files]
    journal = Journal(built, {}, [path for path in gone if path not in altered], {}, seen=seen)
    journal.left = [path for path in gone if path in altered]
    for path, owned in built.files.items():
        same = path in before and owned.content is not None and owned.content == before[path].content
        if same and seen[path] and path not in altered:
            owned.signature = seen[path]
        elif owned.content is None or staging.staged_path(folders, path).exists():
            journal.moves[path] = StagedFile(0, 0)
        else:
            raise StaleStateError(f"{path} changed during the build")
        if path in altered:
            journal.set_aside[path] = _aside(path)
        if (path in altered or not same) and (stale := derived.get(path)) and stale.exists():
            names = (stale.with_name(f"{stale.name}.stale-{number}") for number in count(1))
            aside = next(name for name in names if not name.exists())
            journal.set_aside[os.path.relpath(stale, folders.manifest_dir)] = os.path.relpath(
                aside, folders.manifest_dir
            )
    return journal


def _aside(path: str) -> str:
    """Out of sight of trainers, which would take a file beside the data for more data."""
    return f"{PRIVATE_FOLDER}/set-aside/{time.strftime('%Y-%m-%d')}-{secrets.token_hex(4)}/{Path(path).name}"


def commit(folders: Folders, destination: Destination, lock: Lock, journal: Journal) -> None:
    for path, staged in journal.moves.items():
        status = staging.staged_path(folders, path).stat()
        staged.size, staged.modified = status.st_size, status.st_mtime_ns
    sync(staging.staged_path(folders, MANIFEST).parent)
    lock.confirm()
    destination.write(_JOURNAL, encode_checked(journal).encode())
    if lost := _apply(folders, destination, lock, journal):
        raise TokenmillError(
            f"The staged copy of {lost[0]} vanished during the commit, so {folders.shown(folders.manifest_dir)} has no "
            "manifest. Run the same command again."
        )


def finish_interrupted(folders: Folders, destination: Destination, lock: Lock) -> None:
    if destination.signature(_JOURNAL):
        with suppress(ValueError):
            found = decode_checked(b"".join(map(bytes, destination.read(_JOURNAL))).decode(), dict)
            if "journal" in found:  # A bucket's, of format version 1.
                found = found["journal"] | {"moves": {path: (0, 0, names) for path, names in found["pieces"].items()}}
            _apply(folders, destination, lock, msgspec.convert(found, Journal))


def _apply(folders: Folders, destination: Destination, lock: Lock, journal: Journal) -> list[str]:
    """Every step may be repeated. Returns the files that were lost, without which the folder gets no manifest."""

    def make_way(path: str) -> None:
        lock.confirm()
        found, aside = destination.signature(path), journal.set_aside.get(path)
        if aside is None:
            # Days may have passed since the journal was written.
            is_new = found and path in journal.moves and destination.size(path) == journal.moves[path].size
            aside = None if is_new or found == journal.seen.get(path, found) else _aside(path)
        if found and aside and not destination.signature(aside):
            destination.move(path, aside)

    def remove(path: str) -> None:
        make_way(path)
        destination.remove(path)

    def publish(path: str) -> bool:
        make_way(path)
        return destination.publish(path, staging.staged_path(folders, path), journal.moves[path])

    if not destination.is_published(MANIFEST, journal.moves[MANIFEST]):
        remove(MANIFEST)
        destination.sync([MANIFEST])
    _in_parallel(make_way, journal.set_aside.keys() - journal.moves.keys())
    _in_parallel(remove, journal.removals)
    files = [path for path in journal.moves if path != MANIFEST]
    lost = [path for path, arrived in zip(files, _in_parallel(publish, files), strict=True) if not arrived]
    destination.sync([*files, *journal.set_aside.values()])
    if lost or not publish(MANIFEST):
        lost.append(MANIFEST)
    destination.sync([MANIFEST])
    for path in journal.moves:
        journal.built.files[path].signature = None if path in lost else destination.signature(path)
    lock.confirm()
    destination.write(RECORD, encode_checked(journal.built).encode())
    destination.remove(_JOURNAL)
    destination.remove_uploads()
    staging.remove(folders)
    return lost


def _in_parallel(step: Callable[[str], Result], paths: Iterable[str]) -> list[Result]:
    """In a bucket each step is a slow request."""
    with ThreadPoolExecutor(_STEPS_AT_ONCE) as threads:
        return list(threads.map(step, paths))
