"""The trace of a file set: for every row, the documents in it and where they came from.

Layout: MAGIC, the row count as a u64, that many int64 ends among the records, then the records.
"""

import os
from collections.abc import Mapping

import numpy as np

from tokenmill.engine.documents import ORIGIN
from tokenmill.engine.formats.base import FileSet, Layout, Part, Section
from tokenmill.engine.job import Job
from tokenmill.engine.packing.rows import Kind, Rows

MAGIC = b"TMTRACE1"
RECORD = np.dtype(
    [
        ("origin", ORIGIN),
        ("hash", "<u8", (2,)),
        ("position", "<u4"),  # of its first token, within the row
        ("offset", "<u4"),  # of the same token, within the document
        ("length", "<u4"),  # how many of the document's tokens the row holds
    ]
)


def encode(rows: Rows, part: Part) -> None:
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
    part.write("trace", records)
    part.write("trace_ends", part.counts["traced"] + np.cumsum(np.bincount(row, minlength=len(rows))))
    part.counts["traced"] += len(records)


def layout(job: Job, files: FileSet, counts: Mapping[str, int]) -> Layout:
    path = job.folders.home / "trace" / f"{files.stream}-{files.number:05d}.trace"
    header = MAGIC + counts.get("rows", 0).to_bytes(8, "little")
    return {os.path.relpath(path, job.folders.out): [header, Section("trace_ends", "traced"), Section("trace")]}
