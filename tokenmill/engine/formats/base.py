"""What a format provides. It owns its files' layout, and only ever sees rows."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar, Protocol

import numpy as np
from msgspec import Struct

from tokenmill.engine.core.arrays import Array
from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.core.splits import FileSet, Stream
from tokenmill.engine.packing.base import packing_of
from tokenmill.engine.packing.rows import Rows
from tokenmill.engine.recipe.job import Job
from tokenmill.engine.recipe.specs import FormatSpec, formats_that

BULK = "bulk"
"""The section that holds most of the bytes. Where its place is known, it is written straight there."""


class Section(Struct, frozen=True):
    """A stretch of a file to which every part contributes, in order."""

    name: str
    plus: str | None = None
    """Makes the section int64 positions, to each of which merging adds this count of all earlier parts."""


Layout = dict[str, list[bytes | Section]]
"""By path within the output folder: what the file consists of."""


class Part(Protocol):
    """Receives what consecutive rows add to a file set."""

    counts: Counter[str]
    """Whatever the format needs to total over parts. "rows", "documents" and "tokens" are counted for it."""

    def write(self, section: str, data: bytes | memoryview | Array) -> None: ...


class Format(FormatSpec, ABC):
    suffix: ClassVar[str]
    pattern: ClassVar[str] = "{name}-{i:05d}"
    """The files' names, unless the recipe has its own."""
    joinable: ClassVar[bool] = True
    """Whether a file can be joined from parts. If not, one task writes all of it."""
    allows_empty_files: ClassVar[bool] = False
    even_files: ClassVar[bool] = False
    """Whether all of a stream's files must weigh exactly the same."""
    file_size: ClassVar[float] = 1e9
    """What files aim for when the recipe does not say how many."""
    buckets: ClassVar[tuple[str, ...]] = ()
    """The URL schemes that its trainer reads."""

    def __init__(self, job: Job) -> None:
        """Raises TokenmillError if the format cannot hold the job's ids or languages, or the packing lacks an id."""
        self.job, self.recipe = job, job.recipe
        # Not a rule of the recipe, since train-tokenizer takes languages whatever the format.
        if not self.for_translation and any(source.language for source in self.recipe.sources):
            raise TokenmillError(
                f"Only --format {formats_that(lambda other: other.for_translation)} keeps sources apart by their "
                f"language; {self.recipe.format} would merge them. "
                "Leave it out. The rules that split sentences are set by --language, one for each build."
            )
        packing_of(job).check(job)
        if (self.recipe.padded or self.recipe.pad_to_multiple > 1) and job.tokenizer.pad is None:
            raise TokenmillError(f"The tokenizer {job.tokenizer.name} has no token to pad with. Set --pad-token.")

    @abstractmethod
    def encode(self, pieces: Iterable[Rows], part: Part) -> None: ...

    @abstractmethod
    def layout(self, files: FileSet, counts: Mapping[str, int]) -> Layout:
        """The set's files, given all of its parts' counts. Paths must not depend on the counts."""

    @abstractmethod
    def usage(self, paths: Mapping[str, list[Path]], fingerprint: str) -> str:
        """What to paste into the trainer, given each split's files and a hash of all the data."""

    @abstractmethod
    def estimated_size(self, tokens: int) -> int:
        """About how many bytes this many tokens take, padding included."""

    def bulk_size(self, rows: Rows) -> int | None:
        """The exact size that one piece adds to BULK, if its plan decides that."""
        return None

    def file_count(self, split: str, tokens: int, weight: int) -> int:
        by_size = math.ceil(self.estimated_size(tokens) / self.file_size)
        return self.recipe.files_in(split) or max(1, min(weight, by_size))

    def weights(self, rows: Rows) -> Array:
        """What each row counts for when files are balanced. Rows that weigh nothing stay with the next one."""
        return np.ones(len(rows), np.int64)

    def extras(self, sets: Mapping[FileSet, Mapping[str, int]], fingerprint: str) -> dict[str, bytes]:
        """Small files that describe the whole output, given each set's counts and a hash of all the data."""
        return {}

    def derived_from(self, path: Path) -> Path | None:
        """Where a trainer keeps what it works out from this file, which must not outlive the file's content."""
        return None

    def details(self) -> dict[str, Any]:
        """What a reader must know besides the recipe, for the manifest."""
        return {"paired": self.recipe.paired}

    def refuse_ids_from(self, limit: int, remedy: str) -> None:
        if self.job.highest_id >= limit:
            raise TokenmillError(
                f"--format {self.recipe.format} holds ids up to {limit - 1:,}, but the tokenizer's reach "
                f"{self.job.highest_id:,}. {remedy}"
            )

    def folder(self, stream: Stream) -> str:
        """Where a stream's files go: empty, or with a final slash."""
        return "" if self.recipe.flat else f"{stream.split}/"

    def name(self, stream: Stream) -> str:
        return "_".join(filter(None, [self.recipe.name, stream.group]))

    def default_pattern(self, files: FileSet) -> str:
        return self.pattern

    def stem(self, files: FileSet) -> str:
        """The path of a set's files, without their suffix."""
        stream, number = files.stream, files.number
        pattern = (self.recipe.pattern_in(stream.split) or self.default_pattern(files)).removesuffix(self.suffix)
        name = pattern.format(name=self.name(stream), split=stream.split, i=number, n=number + 1, count=files.count)
        return self.folder(stream) + name

    def path(self, files: FileSet) -> str:
        return self.stem(files) + self.suffix
