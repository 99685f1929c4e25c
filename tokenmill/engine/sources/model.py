"""The small records that describe input, and the batches that reading gives."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import compress
from typing import Any, Self

import msgspec
import numpy as np
from msgspec import Struct

from tokenmill.engine.core.arrays import Array
from tokenmill.engine.sources.settings import DownloadSettings, ReadSettings


class File(Struct, frozen=True, kw_only=True):
    """One file, here or elsewhere. Nothing in it is secret."""

    name: str
    """As shown to the user."""
    path: str
    """Where its backend finds it."""
    size: int
    signature: str
    """Changes whenever the content may have."""
    backend: str = msgspec.field(default="", name="place")
    """Set if the file is remote. Saved listings have it under its earlier name."""
    format: str = ""
    """The name of its reader."""
    guessed: bool = False
    """It is taken for text only because neither its ending nor the user says what it is."""
    text_unit: str = ""
    """What its publisher says one document is."""
    checksum: str | None = None
    """What a download must match: "sha256:" or "git:", then the digest."""
    origin: tuple[int, int] = (0, 0)
    """That of its `Address`, which has the credentials."""
    inode: str = ""
    """For a local file: the same for all links to it."""
    tail: str = ""
    """Set if the file is growing, and only its first `size` bytes count: the checksum of the last of them."""

    @property
    def is_remote(self) -> bool:
        return bool(self.backend)


class InputFile(Struct, kw_only=True):
    """A file of a source, together with the file that holds its target side, if any."""

    name: str
    """As shown to the user and recorded in the manifest: free of credentials."""
    size: int
    signature: str
    """Changes whenever the content of either side may have."""
    sides: tuple[File, ...]
    split: str | None = None
    """The split that the source itself gives it, when those are kept."""
    draw: float = 0
    """A hash of its path within the source, from 0 to 1."""


class Listing(Struct, kw_only=True):
    """What one source holds. A file's number is its position here."""

    files: list[InputFile]
    notes: list[str] = []
    """Lines for the summary, such as what was passed over."""
    details: dict[str, str] = {}
    """Facts for the manifest, such as the resolved commit."""
    unsettled: bool = False
    """--settle cannot leave its fresh files out, so the folder's previous build must stay as it is."""


class Quota(Struct, frozen=True):
    """How many documents to take, from among those that the other rules allow."""

    take: int
    before: int = 0
    """How many such documents the source's split has before this point."""
    population: int | None = None
    """How many it has in all, for a random sample. None takes the first ones."""
    seed: int = 0
    stops: bool = False
    """What follows the limit is neither read nor counted."""

    @property
    def is_spent(self) -> bool:
        return self.population is None and self.before >= self.take

    @property
    def ends_reading(self) -> bool:
        return self.stops and self.is_spent


class Piece(Struct, frozen=True, kw_only=True):
    """The part of its files that a shard covers."""

    size: int
    """Bytes, inflated."""
    progress: int
    """The bytes of the listed files that it accounts for."""
    start: int = 0
    stop: int | None = None
    """With `start`: bytes, or Parquet row groups. None takes the files whole."""
    content: str | None = None
    """For a piece that passes through the spool, its hash."""
    lines_before: int = 0
    counted_in: str = "line"
    """For such a piece: where it lies in its file, and whether that has lines, rows or records."""
    quota: Quota | None = None
    """Set if only some of its documents are taken."""
    past_limit: int = 0
    """If set, the piece is never read: it stands for this many records that --limit leaves out."""


class Shard(Struct, kw_only=True):
    """A task's worth of input: part of one file, or consecutive whole files of one source and split."""

    label: str
    identity: str
    """Changes whenever `content_key` may have, yet costs no reading."""
    source: int
    first_file: int
    split: str | None
    settings: ReadSettings
    steps: tuple[Any, ...]
    """Its record steps, which this layer only hashes."""
    download: DownloadSettings
    files: list[tuple[File, ...]]
    """The sides of each of its files."""
    piece: Piece
    spooled: tuple[str, ...] = ()
    """For each side, the file in the spool that holds the piece."""

    @property
    def size(self) -> int:
        return self.piece.size

    @property
    def progress(self) -> int:
        return self.piece.progress

    @property
    def remote_files(self) -> list[File]:
        return [file for sides in self.files for file in sides if file.is_remote]


class Reject(Struct, array_like=True):
    """A bad record. Its file and line count from the shard's start, as in `Records`."""

    file: int
    line: int
    problem: str
    excerpt: str


@dataclass
class Records:
    """About a megabyte of a shard's records."""

    columns: list[list[Any]]
    """For each of the recipe's columns, a str or None per record. For chat, one column of whole records."""
    files: Array
    """Each record's file, with the shard's first as 0."""
    lines: Array
    """Each record's line or row, with the first that the shard has of its file as 1."""
    last_line: int
    """How many lines of the current file the shard has passed, blank ones included."""
    rejects: list[Reject] = field(default_factory=list)
    dropped: Counter[str] = field(default_factory=Counter)
    """Records that the record steps left out, by reason."""
    tallies: Counter[str] = field(default_factory=Counter)
    """Their further counts for the ledger, by dotted name."""

    @classmethod
    def empty(cls, width: int) -> Self:
        return cls([[] for _ in range(width)], np.zeros(0, np.int64), np.zeros(0, np.int64), 0)

    def keep(self, kept: Array) -> None:
        """Remove the records that are not marked."""
        self.columns = [list(compress(column, kept.tolist())) for column in self.columns]
        self.files, self.lines = self.files[kept], self.lines[kept]
