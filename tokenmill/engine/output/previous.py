"""What an output folder already holds: which files are tokenmill's, and which of those are still intact."""

import os
from collections.abc import Iterable
from pathlib import Path

import msgspec
from msgspec import Struct

from tokenmill.engine.disk import read_sealed
from tokenmill.engine.errors import TokenmillError
from tokenmill.engine.files import key_of, stamp
from tokenmill.engine.job import Folders
from tokenmill.engine.output.manifest import MANIFEST, UnknownVersion, read_manifest
from tokenmill.engine.output.merge import SetRecord
from tokenmill.engine.output.staging import FileRecord
from tokenmill.engine.output.support import REJECTS

RUN = "run.json"
REPORT = "report.html"


class Owned(Struct):
    content: str | None
    """A hash of the file's checksums. None for a file that tells of one run, and is never compared."""
    stamp: str | None = None

    @classmethod
    def of(cls, record: FileRecord) -> "Owned":
        return cls(key_of(record.blocks))


class Built(Struct, kw_only=True):
    """The private record of the committed build. Losing it costs only time."""

    name: str | None = None
    files: dict[str, Owned] = {}
    key: str = ""
    """Of the recipe, the tokenizers and the inputs' stamps."""
    sets: dict[str, SetRecord] = {}
    """By the key of their cuts."""
    tasks: dict[str, int] = {}
    """How many tasks each stage took."""


def record_path(folders: Folders) -> Path:
    return folders.private / "built"


class Previous:
    def __init__(self, folders: Folders) -> None:
        self.folders = folders
        self.built: Built = read_sealed(record_path(folders), Built) or Built()
        if not self.is_intact(MANIFEST):
            self._add_files_from_manifest()

    def _add_files_from_manifest(self) -> None:
        try:
            manifest = read_manifest(self.folders.home)
            records = msgspec.convert(manifest["files"] + manifest["support_files"], list[FileRecord])
            name = manifest["recipe"]["name"]
        except UnknownVersion:
            raise
        except (TokenmillError, KeyError, TypeError, ValueError):
            return  # Then only the private record can vouch for the files, this one included.
        if self.built.name is None:
            listed = {record.path: Owned.of(record) for record in records if self._is_inside(record.path)}
            self.built = Built(name=name, files=listed | dict.fromkeys([MANIFEST, RUN, REPORT], Owned(None)))

    def _is_inside(self, path: str) -> bool:
        target = Path(os.path.normpath(self.folders.home / path))
        return target.is_relative_to(self.folders.out) or target.is_relative_to(self.folders.home)

    def is_intact(self, path: str) -> bool:
        owned = self.built.files.get(path)
        return owned is not None and owned.stamp is not None and owned.stamp == self.stamp_of(path)

    def stamp_of(self, path: str) -> str | None:
        return stamp(self.folders.home / path)

    def exists(self, path: str) -> bool:
        return os.path.lexists(self.folders.home / path)

    def is_current(self, key: str) -> bool:
        return key == self.built.key and all(self.is_intact(path) for path in self.built.files if path != RUN)

    def intact_set(self, key: str) -> SetRecord | None:
        found = self.built.sets.get(key)
        return found if found and all(self.is_intact(record.path) for record in found.records) else None

    def refuse_at_start(self, name: str) -> None:
        """Refuse what is in the way of any build of this name."""
        self.refuse_other_name(name)
        self.refuse_foreign([MANIFEST, RUN, REPORT, REJECTS])

    def refuse_other_name(self, name: str) -> None:
        if self.built.name not in (None, name):
            raise TokenmillError(
                f"{self.folders.shown(self.folders.home)} holds the build named {self.built.name!r}, and {name!r} "
                "would replace it. Choose another --out, or remove that folder."
            )

    def refuse_foreign(self, paths: Iterable[str]) -> None:
        for path in paths:
            if path not in self.built.files and self.exists(path):
                target = self.folders.shown(os.path.normpath(self.folders.home / path))
                raise TokenmillError(
                    f"{target} is in the way, and tokenmill did not write it. Move it, or choose another --out."
                )
