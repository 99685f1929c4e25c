"""The trace of a file set: for every row, the documents in it and where they came from.

Layout: MAGIC, the row count as a u64, that many int64 ends among the records, then the records.
"""

import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from tokenmill.engine.core.arrays import Array
from tokenmill.engine.core.documents import ORIGIN
from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.core.splits import FileSet
from tokenmill.engine.formats.base import Fragment, Layout, Section
from tokenmill.engine.packing.rows import Kind, Rows
from tokenmill.engine.recipe.job import Folders

MAGIC = b"TMTRACE1"
_HEADER_SIZE = len(MAGIC) + 8
_LENGTH_COUNT = "length_"
RECORD = np.dtype(
    [
        ("origin", ORIGIN),
        ("hash", "<u8", (2,)),
        ("position", "<u4"),  # of its first token, within the row
        ("offset", "<u4"),  # of the same token, within the document
        ("length", "<u4"),  # how many of the document's tokens the row holds
    ]
)


def encode(rows: Rows, fragment: Fragment) -> None:
    spans, documents = rows.spans.values, rows.window.documents
    text = np.flatnonzero(spans["kind"] == Kind.TEXT)
    row = np.repeat(np.arange(len(rows)), rows.spans.lengths)[text]
    document = spans["document"][text]
    firsts = np.flatnonzero(np.diff(row, prepend=-1) | np.diff(document, prepend=-1))
    row, document = row[firsts], document[firsts]
    positions = np.cumsum(spans["length"]) - spans["length"]

    records = np.empty(len(firsts), RECORD)
    records["origin"], records["hash"] = documents.origins[document], documents.hashes[document]
    records["position"] = positions[text[firsts]] - positions[rows.spans.offsets[row]]
    records["offset"] = spans["start"][text[firsts]] - documents.offsets[document]
    records["length"] = np.add.reduceat(spans["length"][text], firsts)
    fragment.write("trace", records)
    fragment.write("trace_ends", fragment.counts["traced"] + np.cumsum(np.bincount(row, minlength=len(rows))))
    fragment.counts["traced"] += len(records)
    _count_lengths(documents.lengths[document[records["offset"] == 0]], fragment)


def _count_lengths(lengths: Array, fragment: Fragment) -> None:
    for bits, count in enumerate(np.bincount(np.frexp(lengths)[1]).tolist()):
        if count:
            fragment.counts[f"{_LENGTH_COUNT}{(1 << bits) >> 1}"] += count


def length_histogram(counts: Mapping[str, int]) -> dict[int, int]:
    """From a set's counts: by power of two, how many documents have at least that many tokens, but not twice."""
    return {int(name.removeprefix(_LENGTH_COUNT)): n for name, n in counts.items() if name.startswith(_LENGTH_COUNT)}


def layout(folders: Folders, files: FileSet, counts: Mapping[str, int]) -> Layout:
    path = folders.manifest_dir / "trace" / f"{files.stream}-{files.number:05d}.trace"
    header = MAGIC + counts.get("rows", 0).to_bytes(8, "little")
    return {os.path.relpath(path, folders.out): [header, Section("trace_ends", "traced"), Section("trace")]}


class Trace:
    """Reads a trace. Nothing is mapped, so memory holds only what is asked for."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with path.open("rb") as file:
            header = file.read(_HEADER_SIZE)
        self.rows = int.from_bytes(header[len(MAGIC) :], "little")
        self._records_start = _HEADER_SIZE + 8 * self.rows
        self.size, spare = divmod(path.stat().st_size - self._records_start, RECORD.itemsize)
        """How many records."""
        if not header.startswith(MAGIC) or self.size < 0 or spare or self.borders(self.rows, self.rows)[0] != self.size:
            raise self._damaged()

    def _damaged(self) -> TokenmillError:
        return TokenmillError(f"{self.path} is damaged. Run the build again.")

    def borders(self, start: int, stop: int) -> Array:
        """Where each of these rows starts among the records, and where the last one ends."""
        borders = np.fromfile(self.path, "<i8", stop - start + 1, offset=_HEADER_SIZE + 8 * (start - 1))
        if not start:
            borders[0] = 0
        if borders[0] < 0 or borders[-1] > self.size or (np.diff(borders) < 0).any():
            raise self._damaged()
        return borders

    def records(self, start: int, stop: int) -> Array:
        return np.fromfile(self.path, RECORD, stop - start, offset=self._records_start + start * RECORD.itemsize)

    def row(self, number: int) -> Array:
        return self.records(*self.borders(number, number + 1).tolist())
