"""Megatron's indexed data set: bare tokens in .bin, and where each sequence and document lies in .idx."""

import os
import shlex
import struct
from bisect import bisect_right
from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from tokenmill.engine.core.arrays import Array, Ragged, offsets_of
from tokenmill.engine.core.files import key_of
from tokenmill.engine.core.splits import FileSet, Stream
from tokenmill.engine.formats.bare import Bare, BareWriter
from tokenmill.engine.formats.base import BULK, Fragment, Layout, Section
from tokenmill.engine.formats.ragged import interleave
from tokenmill.engine.formats.reading import Reader, StoredRows, TokenStream
from tokenmill.engine.formats.trace import Trace
from tokenmill.engine.packing.rows import Rows
from tokenmill.engine.recipe.specs import packing_spec
from tokenmill.engine.shaping.mix import shares
from tokenmill.engine.shaping.separate import source_groups
from tokenmill.engine.storage.manifest import Manifest, SetRecord

# Megatron's own threshold. Its readers know no uint32.
_NARROW_VOCABULARY = 65_500
_TYPE_CODES = {"uint16": 8, "int32": 4}
_BLEND = "blend.json"
_SPLIT_NAMES = {"train": "train", "validation": "valid", "test": "test"}


class MegatronWriter(BareWriter, frozen=True):
    columns: tuple[str, ...]

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype("<u2" if self.highest_id + 1 < _NARROW_VOCABULARY else "<i4")

    def bulk_size(self, rows: Rows) -> int:
        spans = rows.spans.values
        return int(spans["length"].sum(where=spans["segment"] == 0)) * self.dtype.itemsize

    def encode(self, chunks: Iterable[Rows], fragment: Fragment) -> None:
        for rows in chunks:
            for column in range(len(self.columns)):
                mine = rows.spans.values["segment"] == column
                # A row that was cut to length is one sequence, whatever documents it holds.
                cut = Ragged(rows.lengths, np.arange(len(rows) + 1))
                sequences = cut if self.packing.seq_len else rows.sequences(mine)
                starts = offsets_of(sequences.values) * self.dtype.itemsize
                size, count = f"size{column}", f"sequences{column}"
                fragment.write(_tokens_section(column), rows.tokens(self.dtype, mine))
                fragment.write(f"lengths{column}", sequences.values.astype("<i4"))
                fragment.write(f"offsets{column}", fragment.counts[size] + starts[:-1])
                fragment.write(f"ends{column}", fragment.counts[count] + sequences.offsets[1:])
                fragment.counts[size] += int(starts[-1])
                fragment.counts[count] += len(sequences.values)


class Megatron(Bare):
    writer_type = MegatronWriter
    packings = ("none", "concat", "chunk")
    options = ("split_sentences", "sentence_lists", "separate_sources")
    holds_pairs = files_per_field = True
    id_limit = 1 << 31
    default_files = 1
    suffix = ".bin"
    buckets = ("s3",)

    def default_pattern(self, files: FileSet) -> str:
        return "{name}_{i:05d}" if files.count > 1 else "{name}"

    def layout(self, files: FileSet, counts: Mapping[str, int]) -> Layout:
        layout: Layout = {}
        level = "sentence" if self.recipe.by_sentence else "document"
        for column, field in enumerate(self.recipe.columns):
            prefix = f"{self.stem(files)}_{field.replace('/', '_')}_{level}"
            layout[f"{prefix}.bin"] = [Section(_tokens_section(column))]
            layout[f"{prefix}.idx"] = [
                _header(self.writer.dtype, counts, column),
                Section(f"lengths{column}"),
                Section(f"offsets{column}", plus=f"size{column}"),
                bytes(8),
                Section(f"ends{column}", plus=f"sequences{column}"),
            ]
        return layout

    def usage(self, manifest: Manifest) -> str:
        """A line for each field: given several, Megatron would mix them as separate documents."""
        if self.recipe.separate_sources:
            return shlex.join(self._blend_arguments(manifest))
        lines, fields, paths = [], self.recipe.columns, self.paths_in(manifest)
        for column, field in enumerate(fields):
            prefixes = {
                split: [str(path.with_suffix("")) for path in files[2 * column :: 2 * len(fields)]]
                for split, files in paths.items()
            }
            line = shlex.join(self._data_arguments(prefixes, manifest))
            lines.append(f"{line}  # {field}" if len(fields) > 1 else line)
        return "\n".join(lines)

    def _data_arguments(self, blends: Mapping[str, list[str]], manifest: Manifest) -> list[str]:
        """Megatron-LM's arguments for each split's prefixes, which may have weights between them."""
        if list(blends) == ["train"]:
            # Without --split, Megatron holds out 3.1% of its own accord.
            words = ["--data-path", *blends["train"], "--split", "100,0,0"]
        else:
            words = [word for split, blend in blends.items() for word in (f"--{_SPLIT_NAMES[split]}-data-path", *blend)]
        if self.job.folders.remote_out.startswith("s3://"):
            # Megatron keys both caches by path alone, so other data needs another folder.
            cache = f"megatron-cache/{key_of(msgspec.to_builtins(manifest.files))[:12]}"
            words += ["--no-mmap-bin-files", "--object-storage-cache-path", cache, "--data-cache-path", cache]
        return words + _evaluation_arguments(blends)

    def support_files(self, sets: Sequence[SetRecord]) -> dict[str, bytes]:
        """For sources that stay apart: the file that the trainer takes as --per-split-data-args-path."""
        if not self.recipe.separate_sources:
            return {}
        blends = self._blends([(one.files.stream, one.counts.get("tokens", 0), one.data[0].path) for one in sets])
        shown = self.job.folders.shown
        named = {name: list(map(shown, blends.get(split, []))) or None for split, name in _SPLIT_NAMES.items()}
        return {_BLEND: msgspec.json.format(msgspec.json.encode(named)) + b"\n"}

    def _blend_arguments(self, manifest: Manifest) -> list[str]:
        if not self.job.folders.remote_out:
            path = self.job.folders.manifest_dir / _BLEND
            return ["--per-split-data-args-path", str(path), *_evaluation_arguments(manifest.splits)]
        # Megatron cannot open the file in a bucket, so the line holds what the file does.
        bins = [
            (Stream(name, part.group), part.counts.get("tokens", 0), part.files[0])
            for name, split in manifest.splits.items()
            for part in split.parts
        ]
        return self._data_arguments(self._blends(bins), manifest)

    def _blends(self, bins: Sequence[tuple[Stream, int, str]]) -> dict[str, list[str]]:
        """Each split's prefixes, given the stream, tokens and path of each .bin."""
        wanted = dict(zip(source_groups(self.job.source_names), shares(self.recipe.weights), strict=False))
        totals = Counter[Stream]()
        for stream, tokens, _ in bins:
            totals[stream] += tokens
        blends: dict[str, list[str]] = {}
        for stream, tokens, path in bins:
            words = blends.setdefault(stream.split, [])
            # A source's share is divided among its files. Without one Megatron takes each once, as held-out data.
            if wanted and stream.split == "train":
                words.append(f"{wanted[stream.group] * tokens / totals[stream]:.9g}")
            words.append(os.path.normpath(self.job.folders.manifest_dir / path).removesuffix(".bin"))
        return blends

    def derived_from(self, path: Path) -> Path | None:
        return path.with_suffix("") / "cache"


def _evaluation_arguments(splits: Container[str]) -> list[str]:
    """Some versions evaluate even without validation data, and then crash in mid-training."""
    return [] if "validation" in splits else ["--eval-iters", "0"]


def _tokens_section(column: int) -> str:
    return f"tokens{column}" if column else BULK


def _header(dtype: np.dtype[Any], counts: Mapping[str, int], column: int) -> bytes:
    sequences, documents = counts.get(f"sequences{column}", 0), counts.get("rows", 0)
    return struct.pack("<9sQBQQ", b"MMIDIDX", 1, _TYPE_CODES[dtype.name], sequences, documents + 1)


class _Field:
    """One pair of files."""

    def __init__(self, reader: Reader, column: int) -> None:
        self._reader = reader
        data_path, self._path = reader.paths[2 * column : 2 * column + 2]
        dtype = np.dtype(reader.details["dtype"])
        header, index = _header(dtype, reader.counts, column), reader.map(self._path)
        count = reader.counts.get(f"sequences{column}", 0)
        reader.expect(index[: len(header)].tobytes() == header, self._path, "its header is wrong")
        body = index[len(header) :]
        reader.expect(len(body) == 12 * count + 8 * (len(reader) + 1), self._path, "its size is wrong")
        self._lengths = body[: 4 * count].view("<i4")
        self._offsets, self._borders = np.split(body[4 * count :].view("<i8"), [count])
        reader.expect((self._borders[0], self._borders[-1]) == (0, count), self._path, "its documents are wrong")
        data = reader.map(data_path)
        reader.expect(len(data) == reader.counts.get(f"size{column}", 0), data_path, "its size is wrong")
        self.tokens = data.view(dtype)

    def row_start(self, row: int) -> int:
        sequence = self._borders[row]
        return len(self.tokens) if sequence == len(self._lengths) else self._offsets[sequence] // self.tokens.itemsize

    def read(self, start: int, stop: int) -> tuple[Ragged, Ragged]:
        """These documents' ids, and the lengths of their sequences."""
        borders, width = self._borders[start : stop + 1], self.tokens.itemsize
        ordered = (np.diff(borders, prepend=0, append=len(self._lengths)) >= 0).all()
        self._reader.expect(ordered, self._path, "its documents are out of order")
        lengths = self._lengths[borders[0] : borders[-1]]
        offsets = self._offsets[borders[0] : borders[-1] + 1]
        if borders[-1] == len(self._lengths):
            offsets = np.append(offsets, self.tokens.nbytes)
        agree = (lengths >= 0).all() and np.array_equal(np.diff(offsets), lengths.astype(np.int64) * width)
        inside = offsets[0] >= 0 and offsets[-1] <= self.tokens.nbytes
        self._reader.expect(agree and inside, self._path, "its lengths and offsets disagree")
        sequences = Ragged(lengths, borders - borders[0])
        ids = self.tokens[offsets[0] // width : offsets[-1] // width]
        return Ragged(ids, offsets_of(lengths)[sequences.offsets]), sequences


class MegatronReader(TokenStream):
    def _open(self) -> None:
        self._fields = [_Field(self, column) for column in range(len(self.paths) // 2)]
        self.tokens = self._fields[0].tokens

    def _read(self, start: int, stop: int) -> StoredRows:
        ids, sequences = zip(*(field.read(start, stop) for field in self._fields), strict=True)
        return StoredRows.of_sides(ids, sequences=interleave(sequences))

    def document_starts(self, start: int, stop: int) -> Array:
        row_start, rows = self._fields[0].row_start, range(len(self))
        # NumPy's search would copy the index, whose numbers are not aligned.
        rows = rows[bisect_right(rows, start, key=row_start) - 1 : bisect_right(rows, stop - 1, key=row_start)]
        if not packing_spec(self.details["packing"]).continuous:
            return np.array(list(map(row_start, rows)))
        trace = Trace(self.trace_path)
        records = [(row_start(row), trace.row(row)) for row in rows]
        return np.concatenate([first + found["position"][found["offset"] == 0] for first, found in records])


FORMAT, READER = Megatron, MegatronReader
