"""Megatron's indexed data set: bare tokens in .bin, and where each sequence and document lies in .idx."""

import shlex
import struct
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tokenmill.engine.arrays import group_sums, offsets_of
from tokenmill.engine.formats.base import BULK, FileSet, Format, Layout, Part, Section
from tokenmill.engine.job import Job
from tokenmill.engine.packing.rows import Rows

# Megatron's own threshold. Its readers know no uint32.
_NARROW_VOCABULARY = 65_500
_TYPE_CODES = {"uint16": 8, "int32": 4}
_DATA_FLAGS = {"train": "--train-data-path", "validation": "--valid-data-path", "test": "--test-data-path"}


class Megatron(Format):
    default_files = 1

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.dtype = np.dtype("<u2" if job.highest_id + 1 < _NARROW_VOCABULARY else "<i4")
        self.fields = self.recipe.columns

    def bulk_size(self, tokens: int) -> int | None:
        return tokens * self.dtype.itemsize if len(self.fields) == 1 else None

    def encode(self, pieces: Iterable[Rows], part: Part) -> None:
        for rows in pieces:
            spans = rows.spans.values
            for column in range(len(self.fields)):
                mine = spans["segment"] == column
                opens = spans["opens"] & mine
                starts = offsets_of(spans["length"] * mine)[np.append(opens, True)]
                size, sequences = f"size{column}", f"sequences{column}"
                part.write(_tokens_section(column), rows.tokens(self.dtype, mine))
                part.write(f"lengths{column}", np.diff(starts).astype("<i4"))
                part.write(f"offsets{column}", part.counts[size] + starts[:-1] * self.dtype.itemsize)
                part.write(f"ends{column}", part.counts[sequences] + np.cumsum(group_sums(opens, rows.spans.offsets)))
                part.counts[size] += int(starts[-1]) * self.dtype.itemsize
                part.counts[sequences] += len(starts) - 1

    def layout(self, files: FileSet, counts: Mapping[str, int]) -> Layout:
        layout: Layout = {}
        number = f"_{files.number:05d}" if files.count > 1 else ""
        level = "sentence" if self.recipe.by_sentence else "document"
        for column, field in enumerate(self.fields):
            prefix = f"{self.stem(files)}{number}_{field.replace('/', '_')}_{level}"
            sequences = counts.get(f"sequences{column}", 0)
            header = struct.pack("<QBQQ", 1, _TYPE_CODES[self.dtype.name], sequences, counts.get("rows", 0) + 1)
            layout[f"{prefix}.bin"] = [Section(_tokens_section(column))]
            layout[f"{prefix}.idx"] = [
                b"MMIDIDX\0\0" + header,
                Section(f"lengths{column}"),
                Section(f"offsets{column}", plus=f"size{column}"),
                bytes(8),
                Section(f"ends{column}", plus=f"sequences{column}"),
            ]
        return layout

    def usage(self, paths: Mapping[str, list[Path]]) -> str:
        words = []
        for split, files in paths.items():
            words.append(_DATA_FLAGS[split] if len(paths) > 1 else "--data-path")
            words += [str(path.with_suffix("")) for path in files if path.suffix == ".bin"]
        return shlex.join(words)

    def derived_from(self, path: Path) -> Path | None:
        return path.with_suffix("") / "cache"

    def details(self) -> dict[str, Any]:
        return {"dtype": self.dtype.name}


def _tokens_section(column: int) -> str:
    return f"tokens{column}" if column else BULK


FORMAT = Megatron
