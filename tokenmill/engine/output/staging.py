"""Files in the making. Each is known by its final path from the manifest's folder."""

import os
import secrets
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from tokenmill.engine.core.disk import nearest_existing, read_checked
from tokenmill.engine.core.files import checksum, encode_checked, key_of, write_atomically
from tokenmill.engine.core.splits import FileSet
from tokenmill.engine.formats import trace
from tokenmill.engine.formats.base import Format, Layout
from tokenmill.engine.recipe.job import PRIVATE_FOLDER, Folders
from tokenmill.engine.storage.lock import TAKEN_OVER
from tokenmill.engine.storage.manifest import FileRecord


def current(folders: Folders) -> Folders:
    """With the staging folder that the last build chose."""
    chosen = read_checked(folders.private / "staged-in", str)
    return replace(folders, staging_elsewhere=Path(os.path.normpath(folders.private / chosen))) if chosen else folders


def choose(folders: Folders) -> Folders:
    """Stage on the data's file system, and never where a build that lost the folder's lease may still write."""
    out_device, manifest_device = (
        nearest_existing(folder).stat().st_dev for folder in (folders.out, folders.manifest_dir)
    )
    parent = folders.private if out_device == manifest_device else folders.out / PRIVATE_FOLDER
    taken_over = folders.private / TAKEN_OVER
    if folders.staging.parent == parent and not taken_over.exists():
        return folders
    remove(folders)
    chosen = os.path.relpath(parent / f"staging-{secrets.token_hex(8)}", folders.private)
    write_atomically(folders.private / "staged-in", encode_checked(chosen).encode(), durable=True)
    taken_over.unlink(missing_ok=True)
    return current(folders)


def remove(folders: Folders) -> None:
    for folder in {folders.staging, *folders.private.glob("staging*")}:
        shutil.rmtree(folder, ignore_errors=True)
    with suppress(OSError):
        folders.staging.parent.rmdir()  # If it lies among the data, and holds nothing else.


def staged_path(folders: Folders, path: str) -> Path:
    return folders.staging / "files" / key_of(path)


def from_manifest_dir(folders: Folders, path_in_out: str) -> str:
    return os.path.relpath(folders.out / path_in_out, folders.manifest_dir)


def full_layout(format: Format, files: FileSet, counts: Mapping[str, int]) -> Layout:
    """A set's data files and, last, its trace."""
    layout = format.layout(files, counts) | trace.layout(format.job.folders, files, counts)
    return {from_manifest_dir(format.job.folders, path): contents for path, contents in layout.items()}


def open_in_place(path: Path) -> int:
    """Open a staged file that other workers may be writing elsewhere in."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return os.open(path, os.O_WRONLY | os.O_CREAT, 0o666)


def write_at(descriptor: int, data: bytes | memoryview, offset: int) -> None:
    view = memoryview(data)
    while view:
        written = os.pwrite(descriptor, view, offset)
        view, offset = view[written:], offset + written


def stage_bytes(folders: Folders, path: str, data: bytes) -> FileRecord:
    write_atomically(staged_path(folders, path), data, durable=True)
    return FileRecord(path, len(data), [(len(data), checksum(data))])
