"""What a format provides. It owns its files' layout, and only ever sees rows."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar, Protocol

import numpy as np
from msgspec import Struct

from tokenmill.engine.arrays import Array
from tokenmill.engine.job import Job
from tokenmill.engine.order.runs import Stream
from tokenmill.engine.packing.rows import Rows

BULK = "bulk"
"""The section that holds most of the bytes. Where its place is known, it is written straight there."""


class FileSet(Struct, frozen=True, order=True):
    """One of a stream's numbered files, with its companions such as an index."""

    stream: Stream
    number: int
    count: int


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


class Format(ABC):
    default_files: ClassVar[int | None] = None
    """Files per split, or None for about 1 GB each."""
    joinable: ClassVar[bool] = True
    """Whether a file can be joined from parts. If not, one task writes all of it."""
    allows_empty_files: ClassVar[bool] = False

    def __init__(self, job: Job) -> None:
        """Raises TokenmillError if the format cannot hold the tokenizer's ids."""
        self.job, self.recipe = job, job.recipe

    @abstractmethod
    def encode(self, pieces: Iterable[Rows], part: Part) -> None: ...

    @abstractmethod
    def layout(self, files: FileSet, counts: Mapping[str, int]) -> Layout:
        """The set's files, given all of its parts' counts. Paths must not depend on the counts."""

    @abstractmethod
    def usage(self, paths: Mapping[str, list[Path]]) -> str:
        """The line to paste into the trainer, given each split's files."""

    def bulk_size(self, tokens: int) -> int | None:
        """The exact size of BULK for rows with this many tokens, padding included, if that decides it."""
        return None

    def estimated_size(self, tokens: int) -> int:
        return self.bulk_size(tokens) or 4 * tokens

    @property
    def fixed_file_count(self) -> int | None:
        return self.recipe.files or self.default_files

    def file_count(self, tokens: int, weight: int) -> int:
        return self.fixed_file_count or max(1, min(weight, math.ceil(self.estimated_size(tokens) / 1e9)))

    def weights(self, rows: Rows) -> Array:
        """What each row counts for, at least 1, when files are balanced."""
        return np.ones(len(rows), np.int64)

    def extras(self, sets: Mapping[FileSet, Mapping[str, int]], fingerprint: str) -> dict[str, bytes]:
        """Small files that describe the whole output, given each set's counts and a hash of all the data."""
        return {}

    def derived_from(self, path: Path) -> Path | None:
        """Where a trainer keeps what it works out from this file, which must not outlive the file's content."""
        return None

    def details(self) -> dict[str, Any]:
        """What a reader must know besides the recipe, for the manifest."""
        return {}

    def stem(self, files: FileSet) -> str:
        """A set's folder and the start of its names."""
        folder = "" if self.recipe.flat else f"{files.stream.split}/"
        return folder + "_".join(filter(None, [self.recipe.name, files.stream.group]))
