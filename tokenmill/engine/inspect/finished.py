"""A finished output folder, as its manifest describes it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from pathlib import Path

from tokenmill.engine.core.arrays import Array
from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.formats.reading import Reader, open_files
from tokenmill.engine.formats.trace import Trace
from tokenmill.engine.storage.manifest import Manifest, PartRecord, read_manifest
from tokenmill.engine.storage.manifest_dirs import find_manifest_dir

_RECORDS_PER_CHUNK = 1 << 20


@dataclass(frozen=True)
class SplitPart:
    """One of a split's file sets."""

    build: "FinishedBuild"
    split: str
    first_row: int
    record: PartRecord

    @property
    def name(self) -> str:
        return self.record.files[0]

    @cached_property
    def trace(self) -> Trace:
        return Trace(self.build.locate(self.record.trace))

    def documents(self) -> Iterator[Array]:
        """The first trace record of every document, in chunks that bound memory."""
        for start in range(0, self.trace.size, _RECORDS_PER_CHUNK):
            records = self.trace.records(start, min(start + _RECORDS_PER_CHUNK, self.trace.size))
            yield records[records["offset"] == 0]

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
    def parts(self) -> list[SplitPart]:
        parts = []
        for name, split in self.manifest.splits.items():
            first_rows = accumulate((record.rows for record in split.parts), initial=0)
            parts += [SplitPart(self, name, row, record) for row, record in zip(first_rows, split.parts, strict=False)]
        return parts

    def find_row(self, split: str, row: int) -> tuple[SplitPart, int]:
        """The part that holds a row of a split, and the row's number in it."""
        splits = self.manifest.splits
        if split not in splits:
            raise TokenmillError(f"{self.manifest_dir} has no {split} split. Pass --split {' or '.join(splits)}.")
        for part in self.parts:
            if part.split == split and 0 <= row - part.first_row < part.record.rows:
                return part, row - part.first_row
        raise TokenmillError(f"There is no row {row}: the {split} split has rows 0 to {splits[split].rows - 1}.")

    def file_name(self, origin: Array) -> str:
        return self.manifest.inputs[origin["source"]].files[origin["file"]].name


def local_manifest_dir(folder: str | Path) -> Path:
    if "://" in str(folder):
        raise TokenmillError("This command reads a local folder. Copy the output to this machine first.")
    return find_manifest_dir(Path(folder).expanduser().absolute())
