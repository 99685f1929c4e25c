"""What an output folder already holds: which files are tokenmill's, and which of those are still intact."""

import os
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path, PurePath

import msgspec
from msgspec import Struct

from tokenmill.engine.core.disk import read_checked
from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.core.files import key_of, new_checksum
from tokenmill.engine.recipe.job import PRIVATE_FOLDER, Folders
from tokenmill.engine.storage.destination import Destination, LocalFolder
from tokenmill.engine.storage.manifest import (
    MANIFEST,
    REJECTS,
    REPORT,
    RUN,
    FileRecord,
    Manifest,
    SetRecord,
    UnknownVersion,
    read_manifest,
)

RECORD = f"{PRIVATE_FOLDER}/built"
_MARKS = {MANIFEST: b'"tokenmill": ', RUN: b'"flow_run": ', REPORT: " · tokenmill report</title>".encode()}
"""No manifest has the checksums of these three. Where the record lacks them too, they are known by what they say."""


class Owned(Struct):
    content: str | None
    """A hash of `blocks`. None for the manifest and the files that tell of one run."""
    signature: str | None = msgspec.field(default=None, name="stamp")
    blocks: list[tuple[int, str]] = []

    @classmethod
    def of(cls, record: FileRecord) -> "Owned":
        return cls(key_of(record.blocks), blocks=record.blocks)


class Built(Struct, kw_only=True):
    """The private record of the committed build. Losing it costs only time."""

    name: str | None = None
    out: str | None = None
    """Where the data is, from the manifest's folder."""
    files: dict[str, Owned] = {}
    key: str = ""
    """Of the recipe, the tokenizers and the inputs' signatures."""
    sets: dict[str, SetRecord] = {}
    """By the key of their cuts."""
    tasks: dict[str, int] = {}
    """How many tasks each stage took."""


def record_path(folders: Folders) -> Path:
    return folders.manifest_dir / RECORD


def owned_files(records: Iterable[FileRecord]) -> dict[str, Owned]:
    return {record.path: Owned.of(record) for record in records} | {name: Owned(None) for name in _MARKS}


class Previous:
    def __init__(self, folders: Folders, destination: Destination | None = None) -> None:
        self.folders, self.destination = folders, destination or LocalFolder(folders)
        self.built: Built = read_checked(record_path(folders), Built) or Built()
        if self.built.out is None or not self.is_intact(MANIFEST):
            self._complete_from_manifest()

    @cached_property
    def manifest(self) -> Manifest | None:
        try:
            return read_manifest(self.folders.manifest_dir)
        except UnknownVersion:
            raise
        except TokenmillError:
            return None

    def _complete_from_manifest(self) -> None:
        """For a record that is lost, or of format version 1."""
        if not (manifest := self.manifest):
            return  # Then only the record can vouch for the files, this one included.
        try:
            name, flat = manifest.recipe["name"], manifest.recipe["flat"]
            out = str(PurePath(manifest.files[0].path).parents[0 if flat else 1])
        except LookupError:
            return
        files = owned_files(manifest.files + manifest.support_files)
        if self.built.name is None:
            self.built = Built(name=name, files=files)
        self.built.out = self.built.out or out
        for path in files.keys() & self.built.files.keys():
            self.built.files[path].blocks = self.built.files[path].blocks or files[path].blocks

    def _shown(self, path: str) -> str:
        return self.folders.shown(os.path.normpath(self.folders.manifest_dir / path))

    def is_intact(self, path: str) -> bool:
        """Whether a file is untouched. This reads nothing."""
        owned = self.built.files.get(path)
        return owned is not None and owned.signature is not None and owned.signature == self.destination.signature(path)

    def is_ours(self, path: str) -> bool:
        """Whether a file still holds what tokenmill wrote, though it may have been copied or touched."""
        if self.is_intact(path):
            return True
        size = self.destination.size(path)
        if path not in self.built.files or size is None:
            return False
        blocks, start = self.built.files[path].blocks, 0
        if path in _MARKS and not blocks:
            return any(_MARKS[path] in bytes(chunk) for chunk in self.destination.read(path))
        if size != sum(length for length, _ in blocks):
            return False
        for length, expected in blocks:
            digest = new_checksum()
            for chunk in self.destination.read(path, start, length):
                digest.update(chunk)
            if digest.hexdigest() != expected:
                return False
            start += length
        return True

    def is_current(self, key: str) -> bool:
        return key == self.built.key and all(self.is_intact(path) for path in self.built.files if path != RUN)

    def intact_set(self, key: str) -> SetRecord | None:
        found = self.built.sets.get(key)
        return found if found and all(self.is_intact(record.path) for record in found.records) else None

    def check_at_start(self, name: str) -> None:
        """Refuse what is in the way of any build of this name."""
        home, built = self.folders.manifest_dir, self.built
        if built.name not in (None, name):
            raise TokenmillError(
                f"{self.folders.shown(home)} holds the build named {built.name!r}, and {name!r} would replace it. "
                "Choose another --out, or remove that folder."
            )
        if built.out and (home / built.out).resolve() != self.folders.out and self._holds_data():
            raise TokenmillError(
                f"{home} holds the manifest of the data in {self._shown(built.out)}, which this build would remove. "
                f"Choose another --manifest-dir for {self.folders.out}, or delete that data first."
            )
        self.check_not_overwriting([MANIFEST, RUN, REPORT, REJECTS])

    def _holds_data(self) -> bool:
        listed = [file.path for file in self.manifest.files] if self.manifest else []
        listed += [file_set.data[0].path for file_set in self.built.sets.values()]
        return any(map(self.destination.signature, listed))

    def check_not_overwriting(self, paths: Iterable[str]) -> None:
        for path in paths:
            if path not in self.built.files and self.destination.signature(path):
                raise TokenmillError(
                    f"{self._shown(path)} is in the way, and tokenmill did not write it. Move it, or choose another "
                    "--out."
                )
