"""Swap the staged build in. A journal lets the next command finish a commit that was cut short."""

import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path

from msgspec import Struct

from tokenmill.engine.disk import read_sealed
from tokenmill.engine.files import seal, stamp, sync, write_atomically
from tokenmill.engine.job import Folders
from tokenmill.engine.output.manifest import MANIFEST
from tokenmill.engine.output.previous import Built, Previous, record_path
from tokenmill.engine.output.staging import staged_path


class Journal(Struct):
    built: Built
    moves: dict[str, tuple[int, int]]
    """The size and time of each staged file, which a rename leaves as they are."""
    removals: list[str]
    set_aside: dict[str, str]
    """What trainers derived from the old data, and its new name."""


def _journal_path(folders: Folders) -> Path:
    return folders.private / "journal"


def _size_and_time(path: Path) -> tuple[int, int] | None:
    with suppress(FileNotFoundError):
        status = path.stat()
        return status.st_size, status.st_mtime_ns
    return None


def prepare(previous: Previous, built: Built, derived: Mapping[str, Path | None]) -> Journal:
    """Decide what a commit will do, given where trainers keep what they derive from each data file."""
    folders, before = previous.folders, previous.built.files
    previous.refuse_foreign(built.files)
    journal = Journal(built, {}, [path for path in before if path not in built.files], {})
    for path, owned in built.files.items():
        same = path in before and owned.content is not None and owned.content == before[path].content
        if same and previous.is_intact(path):
            owned.stamp = before[path].stamp
        else:
            journal.moves[path] = (0, 0)
        if not same and (stale := derived.get(path)) and stale.exists():
            names = (stale.with_name(f"{stale.name}.stale-{number}") for number in count(1))
            aside = next(name for name in names if not name.exists())
            journal.set_aside[os.path.relpath(stale, folders.home)] = os.path.relpath(aside, folders.home)
    return journal


def commit(folders: Folders, journal: Journal) -> None:
    for path in journal.moves:
        status = staged_path(folders, path).stat()
        journal.moves[path] = status.st_size, status.st_mtime_ns
    sync(staged_path(folders, MANIFEST).parent)
    write_atomically(_journal_path(folders), seal(journal).encode(), durable=True)
    _apply(folders, journal)


def finish_interrupted(folders: Folders) -> None:
    """Call this, under the folder's lock, before looking at the folder."""
    if journal := read_sealed(_journal_path(folders), Journal):
        _apply(folders, journal)


def _apply(folders: Folders, journal: Journal) -> None:
    """Every step may be repeated."""
    home = folders.home
    if staged_path(folders, MANIFEST).exists():
        (home / MANIFEST).unlink(missing_ok=True)
        sync(home)
    for path, aside in journal.set_aside.items():
        if not (home / aside).exists():
            with suppress(FileNotFoundError):
                (home / path).rename(home / aside)
    for path in journal.removals:
        (home / path).unlink(missing_ok=True)
        _remove_empty_folders(folders, home / path)

    moved = [_move(folders, journal, path) for path in journal.moves if path != MANIFEST]
    for folder in {(home / path).parent for path in journal.moves} | {folders.out}:
        with suppress(FileNotFoundError):
            sync(folder)
    # Without its manifest the folder counts as unfinished, and the next build makes what is missing.
    if all(moved):
        _move(folders, journal, MANIFEST)
    write_atomically(record_path(folders), seal(journal.built).encode(), durable=True)
    sync(home)
    _journal_path(folders).unlink()
    shutil.rmtree(folders.staging, ignore_errors=True)


def _move(folders: Folders, journal: Journal, path: str) -> bool:
    staged, target = staged_path(folders, path), Path(os.path.normpath(folders.home / path))
    if _size_and_time(staged) == journal.moves[path]:
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(staged, target)
    arrived = _size_and_time(target) == journal.moves[path]
    journal.built.files[path].stamp = stamp(target) if arrived else None
    return arrived


def _remove_empty_folders(folders: Folders, removed: Path) -> None:
    with suppress(OSError):
        for folder in Path(os.path.normpath(removed)).parents:
            if folder in (folders.out, folders.home):
                return
            folder.rmdir()
