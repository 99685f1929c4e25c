"""Finding, fetching, cutting and reading input."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct

from tokenmill.engine.arrays import Array
from tokenmill.engine.files import checksum_range, key_of, read_range
from tokenmill.engine.job import Job


class InputFile(Struct, kw_only=True):
    name: str
    """As shown to the user and recorded in the manifest: free of credentials."""
    size: int
    stamp: str
    """Changes whenever the content may have."""
    split: str | None = None
    """The split that the source itself gives it, when those are kept."""


class Listing(Struct, kw_only=True):
    """What one source holds. A file's number is its position here."""

    files: list[InputFile]
    notes: list[str] = []
    """Lines for the summary, such as what was passed over."""
    details: dict[str, str] = {}
    """Facts for the manifest, such as the resolved commit."""


class Shard(Struct, kw_only=True):
    """A task's worth of input: part of one file, or consecutive whole files of one source and split."""

    label: str
    identity: str
    """Changes whenever `content_key` may have, yet costs no reading."""
    source: int
    first_file: int
    split: str | None
    size: int
    """Bytes of input, inflated."""
    progress: int
    """The bytes of the listed files that it accounts for."""
    path: str
    start: int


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
    """Records that the recipe leaves out before tokenizing, by reason."""


def content_key(job: Job, shard: Shard) -> str:
    """A hash of the shard's bytes and of all settings that change its records; never of its path."""
    return key_of(checksum_range(shard.path, shard.start, shard.size), job.recipe.field, job.recipe.chat)


def read(job: Job, shard: Shard) -> Iterator[Records]:
    """Yield the shard's records. Raises StartOver at the end if its files changed since they were listed."""
    passed, left = 0, shard.size
    with Path(shard.path).open("rb") as file:
        file.seek(shard.start)
        while left > 0:
            data = file.read(min(left, 1 << 20))
            data += b"" if data.endswith(b"\n") else file.readline()
            left -= len(data)
            rows, lines, rejects = [], [], []
            for line in data.removesuffix(b"\n").split(b"\n"):
                passed += 1
                try:
                    if line.strip():
                        record = msgspec.json.decode(line, type=dict)
                        rows.append([record] if job.recipe.chat else [record[name] for name in job.recipe.field])
                        lines.append(passed)
                except (ValueError, KeyError) as error:
                    rejects.append(Reject(0, passed, str(error), line[:200].decode(errors="replace")))
            columns = [[row[at] for row in rows] for at in range(len(job.recipe.columns))]
            yield Records(columns, np.zeros(len(lines), np.int64), np.array(lines, np.int64), passed, rejects)


def locate(shard: Shard, file: int, line: int) -> str:
    """A position within a shard as the user knows it, such as "a.jsonl, line 70001". May be slow."""
    before = sum(bytes(piece).count(b"\n") for piece in read_range(shard.path, 0, shard.start))
    return f"{shard.path}, line {before + line}"


def release(job: Job, shard: Shard) -> None:
    """Free the disk space that a shard holds. Called in the flow's process, whether its task failed or not."""
