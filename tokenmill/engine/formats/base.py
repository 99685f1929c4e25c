"""What a format provides: a `Writer`, which turns rows into bytes, and a `Format`, which makes files of those."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Protocol

import numpy as np
from msgspec import Struct

from tokenmill import __version__
from tokenmill.engine.core.arrays import Array
from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.core.files import key_of
from tokenmill.engine.core.ledger import Counts
from tokenmill.engine.core.splits import FileSet, Stream
from tokenmill.engine.core.step import CACHE_VERSION, StepResult
from tokenmill.engine.packing.base import Packing
from tokenmill.engine.packing.rows import Rows
from tokenmill.engine.packing.windows import Window
from tokenmill.engine.recipe.job import Job
from tokenmill.engine.recipe.settings import Settings
from tokenmill.engine.recipe.specs import FormatSpec, formats_that, plug_in
from tokenmill.engine.storage.manifest import Manifest, SetRecord

BULK = "bulk"
"""The section that holds most of the bytes. Where its position is known, it is written straight there."""


class Section(Struct, frozen=True):
    """A stretch of a file to which every fragment contributes, in order."""

    name: str
    plus: str | None = None
    """Makes the section int64 positions, to each of which merging adds this count of all earlier fragments."""


Layout = dict[str, list[bytes | Section]]
"""By path within the output folder: what the file consists of."""


class Fragment(Protocol):
    """Receives what one task's rows add to a file set."""

    counts: Counter[str]
    """Whatever the format needs to total over fragments. "rows", "documents" and "tokens" are counted for it."""

    def write(self, section: str, data: bytes | memoryview | Array) -> None: ...


class Packed(StepResult):
    """A window's totals; `tokens` includes padding. Its plan is cheaper to make again than to store and guard."""

    rows: int
    items: int
    bulk: int | None
    """The exact size of its bytes in the bulk section, if the plan decides that."""
    dropped: Counts
    largest: list[tuple[int, int]]
    """The rows that might hold more items than a whole file should: the first item of each, and how many."""


class Writer(Settings, frozen=True):
    """The settings of packing and writing: all that decides a row's bytes, and nothing about the files' names."""

    packing: Packing

    def encode(self, chunks: Iterable[Rows], fragment: Fragment) -> None:
        raise NotImplementedError

    def bulk_size(self, rows: Rows) -> int | None:
        """The exact size that one chunk adds to BULK, if its plan decides that."""
        return None

    def items(self, rows: Rows) -> Array:
        """Files get equal shares of items: how many each row counts as. A row with none stays with the next."""
        return np.ones(len(rows), np.int64)


class Format(FormatSpec, ABC):
    writer_type: ClassVar[type[Writer]]
    suffix: ClassVar[str]
    pattern = "{name}-{i:05d}"
    """The files' names, unless the recipe has its own."""
    joinable = True
    """Whether a file can be joined from fragments. If not, one task writes all of it."""
    allows_empty_files = False
    even_files = False
    """Whether all of a stream's files must hold exactly as many items."""
    uneven_rows = False
    """Whether a row may count as several items."""
    file_size = 1e9
    """What files aim for when the recipe does not say how many."""
    buckets: ClassVar[tuple[str, ...]] = ()
    """The URL schemes that its trainer reads."""

    @staticmethod
    def of(job: Job) -> "Format":
        """The one that the recipe names. Raises TokenmillError if it, or the packing, cannot take the job."""
        return plug_in("formats", job.recipe.format).FORMAT(job)

    def __init__(self, job: Job) -> None:
        self.job, self.recipe, self.writer = job, job.recipe, self.writer_type.of(job)
        # Not a rule of the recipe, since train-tokenizer takes languages whatever the format.
        if not self.for_translation and any(source.language for source in self.recipe.sources):
            raise TokenmillError(
                f"Only --format {formats_that(lambda other: other.for_translation)} keeps sources apart by their "
                f"language; {self.recipe.format} would merge them. "
                "Leave it out. The rules that split sentences are set by --language, one for each build."
            )
        self.writer.packing.check(job)
        if (self.recipe.padded or self.recipe.pad_to_multiple > 1) and job.tokenizer.pad is None:
            raise TokenmillError(f"The tokenizer {job.tokenizer.name} has no token to pad with. Set --pad-token.")
        if job.highest_id >= self.id_limit:
            wider = formats_that(lambda other: other.bare_ids and job.highest_id < other.id_limit)
            raise TokenmillError(
                f"--format {self.recipe.format} holds ids up to {self.id_limit - 1:,}, but the tokenizer's reach "
                f"{job.highest_id:,}. Use --format {wider}."
            )

    @property
    def identity(self) -> str:
        """With the same one, the same rows give the same bytes."""
        return key_of(__version__, CACHE_VERSION, self.writer.identity)

    @abstractmethod
    def usage(self, manifest: Manifest) -> str:
        """What to paste into the trainer."""

    @abstractmethod
    def estimated_size(self, tokens: int) -> int:
        """About how many bytes this many tokens take, padding included."""

    def layout(self, files: FileSet, counts: Mapping[str, int]) -> Layout:
        """The set's files, given all of its fragments' counts. Paths must not depend on the counts."""
        return {self.path(files): [Section(BULK)]}

    def file_count(self, split: str, tokens: int, items: int) -> int:
        """For a split whose number of files the recipe leaves open."""
        return max(1, min(items, math.ceil(self.estimated_size(tokens) / self.file_size)))

    def even_out(self, windows: list[tuple[Window, Packed]], count: int) -> list[tuple[Window, Packed]]:
        """With `even_files`: change a stream's windows, so that their items can be divided into `count` files."""
        return windows

    def extras(self, sets: Mapping[FileSet, Mapping[str, int]], fingerprint: str) -> dict[str, bytes]:
        """Small files that describe the whole output, given each set's counts and a hash of all the data."""
        return {}

    def support_files(self, sets: Sequence[SetRecord]) -> dict[str, bytes]:
        """Small files that go beside the manifest, and do not count as data."""
        return {}

    def derived_from(self, path: Path) -> Path | None:
        """Where a trainer keeps what it works out from this file, which must not outlive the file's content."""
        return None

    def details(self) -> dict[str, Any]:
        """What a reader must know besides the recipe, for the manifest."""
        return {"paired": self.recipe.paired}

    def paths_in(self, manifest: Manifest) -> dict[str, list[Path]]:
        """Each split's files."""
        return {
            name: [(self.job.folders.manifest_dir / path).resolve() for part in split.parts for path in part.files]
            for name, split in manifest.splits.items()
        }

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
