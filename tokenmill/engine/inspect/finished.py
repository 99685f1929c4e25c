"""A finished output folder, as its manifest describes it."""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec

from tokenmill.engine.core.arrays import Array
from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.formats.reading import Reader, open_files
from tokenmill.engine.formats.trace import Trace
from tokenmill.engine.storage.manifest import RUN, InputRecord, Manifest, PartRecord, read_manifest
from tokenmill.engine.storage.manifest_dirs import find_manifest_dir


@dataclass(frozen=True)
class SplitPart:
    """One of a split's file sets."""

    build: "FinishedBuild"
    split: str
    first_row: int
    record: PartRecord

    @property
    def rows(self) -> int:
        return self.record.rows

    @property
    def name(self) -> str:
        return self.record.files[0]

    @cached_property
    def trace(self) -> Trace:
        return Trace(self.build.locate(self.record.trace))

    def open(self) -> Reader:
        return open_files(self.build.manifest, self.record, self.build.locate)


@dataclass(frozen=True)
class FinishedBuild:
    manifest_dir: Path
    manifest: Manifest
    elsewhere: dict[str, Path] = field(default_factory=dict)
    """During a build: where to read those of the manifest's paths that are not in their place yet."""

    @classmethod
    def open(cls, folder: str | Path) -> "FinishedBuild":
        manifest_dir = local_manifest_dir(folder)
        return cls(manifest_dir, read_manifest(manifest_dir, verify=True))

    def locate(self, path: str) -> Path:
        return self.elsewhere.get(path) or self.manifest_dir / path

    @cached_property
    def run(self) -> dict[str, Any]:
        """What run.json says. The data does not depend on it, so it may be missing."""
        with suppress(OSError, ValueError):
            return msgspec.json.decode((self.manifest_dir / RUN).read_bytes(), type=dict[str, Any])
        return {}

    @cached_property
    def parts(self) -> list[SplitPart]:
        parts = []
        for split, described in self.manifest.splits.items():
            first_row = 0
            for each in described.parts:
                parts.append(SplitPart(self, split, first_row, each))
                first_row += parts[-1].rows
        return parts

    def find_row(self, split: str, row: int) -> tuple[SplitPart, int]:
        """The part that holds a row of a split, and the row's number in it."""
        splits = self.manifest.splits
        if split not in splits:
            raise TokenmillError(f"{self.manifest_dir} has no {split} split. Pass --split {' or '.join(splits)}.")
        for part in self.parts:
            if part.split == split and 0 <= row - part.first_row < part.rows:
                return part, row - part.first_row
        raise TokenmillError(f"There is no row {row}: the {split} split has rows 0 to {splits[split].rows - 1}.")

    def input_file(self, origin: Array) -> InputRecord:
        return self.manifest.inputs[origin["source"]].files[origin["file"]]

    def file_and_line(self, origin: Array) -> str:
        return f"{self.input_file(origin).name}, line {origin['line']}"

    def tokenizer_folder(self, column: int) -> Path:
        return self.locate(self.manifest.tokenizers[column].folder)


def local_manifest_dir(folder: str | Path) -> Path:
    if "://" in str(folder):
        raise TokenmillError("This command reads a local folder. Copy the output to this machine first.")
    return find_manifest_dir(Path(folder).expanduser().absolute())
