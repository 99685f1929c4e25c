"""NeMo's tarred data sets: each member is a pickled batch, and every tar holds the same number of them."""

import json
import math
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate, groupby, pairwise
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from tokenmill.engine.core.arrays import Array, Ragged, group_sums, offsets_of
from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.core.splits import FileSet, Stream
from tokenmill.engine.formats import pickles
from tokenmill.engine.formats.base import BULK, Format, Fragment, Layout, Packed, Section, Writer
from tokenmill.engine.formats.ragged import interleave, of_table
from tokenmill.engine.formats.reading import BlockReader, StoredRows, damaged
from tokenmill.engine.packing.rows import Rows
from tokenmill.engine.packing.windows import Window
from tokenmill.engine.recipe.job import Job
from tokenmill.engine.storage.manifest import Manifest
from tokenmill.engine.tokenizers.info import TokenizerInfo
from tokenmill.engine.tokenizers.loaded import reference_in

_KEYS = ("src", "tgt")
_BLOCK = 512
_END_OF_ARCHIVE = bytes(2 * _BLOCK)
# After a ustar header's checksum: a regular file, with no link, owner's name or device.
_HEADER_END = (b"0" + bytes(100) + b"ustar\x0000").ljust(_BLOCK - 156, b"\0")
_HEADER_END_SUM = sum(_HEADER_END) + sum(b" " * 8)


class NemoTarWriter(Writer, frozen=True):
    paired: bool

    def items(self, rows: Rows) -> Array:
        """1 for the last row of each batch."""
        assert rows.batches is not None
        return (np.diff(rows.batches, append=-1) != 0).astype(np.int64)

    def encode(self, chunks: Iterable[Rows], fragment: Fragment) -> None:
        for rows in chunks:
            members: list[bytes | memoryview] = []
            for number, arrays in self._batches(rows):
                member = pickles.dump(arrays)
                size = sum(map(len, member))
                name = f"batch-{rows.window.window.number:06d}-{number:07d}.pkl".encode()
                members += _tar_header(name, size), *member, bytes(-size % _BLOCK)
                fragment.counts["batches"] += 1
            fragment.write(BULK, b"".join(members))

    def _batches(self, rows: Rows) -> Iterator[tuple[int, dict[str, Array]]]:
        assert rows.batches is not None
        spans = rows.spans.values
        borders = np.append(0, np.flatnonzero(self.items(rows)) + 1)
        sides = {}
        for side, key in enumerate(_KEYS[: 1 + self.paired]):
            mine = spans["segment"] == side
            offsets = offsets_of(group_sums(spans["length"] * mine, rows.spans.offsets[borders]))
            sides[key] = Ragged(rows.tokens("<i8", mine), offsets)
        for batch, size in enumerate(np.diff(borders).tolist()):
            yield int(rows.batches[borders[batch]]), {key: ids[batch].reshape(size, -1) for key, ids in sides.items()}


class NemoTar(Format):
    writer_type = NemoTarWriter
    packings = ("batches",)
    options = ("tokens_in_batch", "batches_per_tar", "world_size")
    holds_pairs = needs_padding = folder_per_split = for_translation = True
    suffix = ".tar"
    even_files = True

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        for tokenizer, bos in zip(job.tokenizers, job.added_bos, strict=False):
            framing = (bos, *tokenizer.prefix, *tokenizer.suffix, tokenizer.eos, tokenizer.unk)
            if tokenizer.pad is None or tokenizer.pad in framing:
                raise TokenmillError(
                    f"NeMo masks every pad id, so it needs one that stands for nothing else, which the tokenizer "
                    f"{tokenizer.name} lacks. Set --pad-token, or for a SentencePiece model --sentencepiece-legacy."
                )
        if missing := _missing_language_symbols(job):
            raise TokenmillError(
                f"NeMo puts a source's language before each row, but the tokenizer {job.tokenizer.name} lacks "
                f"{', '.join(missing)}. Name one that has them, or leave --tokenizer out to train one."
            )

    def estimated_size(self, tokens: int) -> int:
        return 8 * tokens + 2 * _BLOCK * tokens // self.recipe.tokens_in_batch

    def file_count(self, split: str, tokens: int, items: int) -> int:
        ranks = self.recipe.world_size if split == "train" else 1
        return ranks * max(1, math.ceil(items / self.recipe.batches_per_tar / ranks))

    def even_out(self, windows: list[tuple[Window, Packed]], count: int) -> list[tuple[Window, Packed]]:
        """Make the missing batches by splitting others, in each window as often as it has rows to spare."""
        batches, rows = sum(packed.items for _, packed in windows), sum(packed.rows for _, packed in windows)
        missing = -batches % count
        if batches + missing > rows:
            raise TokenmillError(
                f"The {windows[0][0].stream} split's {rows:,} rows in {batches:,} batches cannot be divided into "
                f"{count:,} tars with equally many batches. Lower --world-size or --files, raise --batches-per-tar, "
                "or add data."
            )
        spare = accumulate((packed.rows - packed.items for _, packed in windows), initial=0)
        made = [missing * so_far // max(rows - batches, 1) for so_far in spare]
        return [
            (replace(window, extra_batches=after - before), replace(packed, items=packed.items + after - before))
            for (window, packed), (before, after) in zip(windows, pairwise(made), strict=True)
        ]

    def folder(self, stream: Stream) -> str:
        return super().folder(stream) + (f"{stream.group}/" if stream.group else "")

    def name(self, stream: Stream) -> str:
        return self.recipe.name

    def default_pattern(self, files: FileSet) -> str:
        middle = f"batches.tokens.{self.recipe.tokens_in_batch}"
        return f"{{name}}.{middle}.{{i}}" if self.recipe.paired else f"{{name}}-{middle}.{{n}}"

    def layout(self, files: FileSet, counts: Mapping[str, int]) -> Layout:
        return {self.path(files): [Section(BULK), _END_OF_ARCHIVE]}

    @property
    def _metadata_name(self) -> str:
        return f"metadata.tokens.{self.recipe.tokens_in_batch}.json" if self.recipe.paired else "metadata.json"

    def extras(self, sets: Mapping[FileSet, Mapping[str, int]], fingerprint: str) -> dict[str, bytes]:
        described = {}
        for stream, group in groupby(sorted(sets), lambda files: files.stream):
            tars, folder = list(group), self.folder(stream)
            metadata = {
                "num_batches": sum(sets[files].get("batches", 0) for files in tars),
                # NeMo looks for a bare name beside the metadata, so the folder can be moved.
                "tar_files": [self.path(files).removeprefix(folder) for files in tars],
            }
            described[folder + self._metadata_name] = json.dumps(metadata, indent=2).encode() + b"\n"
        return described

    def usage(self, manifest: Manifest) -> str:
        folders = list(dict.fromkeys(path.parent for path in next(iter(self.paths_in(manifest).values()))))
        files = [str(folder / self._metadata_name) for folder in folders]
        metadata = files[0] if len(files) == 1 else f"[{','.join(files)}]"
        line = shlex.join(["model.train_ds.use_tarred_dataset=true", f"model.train_ds.metadata_file={metadata}"])
        if not any(source.language for source in self.recipe.sources):
            return line
        # Only then does NeMo put a language's id before each row. It pairs languages and files by position.
        languages = f"[{','.join(folder.name for folder in folders)}]"
        return f"{line} model.multilingual=true\n# Set model.src_language or model.tgt_language to {languages}."


def _missing_language_symbols(job: Job) -> list[str]:
    symbols = sorted({f"<{source.language}>" for source in job.recipe.sources if source.language})
    folder = Path(job.tokenizer.folder)
    # NeMo adds the symbols to its byte-level tokenizer itself.
    if not symbols or (info := TokenizerInfo.read(folder)).kind == "bytes":
        return []
    return [name for name in symbols if name not in info.controls and reference_in(folder, True).id_of(name) is None]


def _tar_header(name: bytes, size: int) -> bytes:
    """With no owner or time, so that the same batches give the same bytes."""
    start = name.ljust(100, b"\0") + b"%07o\0%07o\0%07o\0%011o\0%011o\0" % (0o644, 0, 0, size, 0)
    return b"%b%06o\0 %b" % (start, sum(start) + _HEADER_END_SUM, _HEADER_END)


class NemoTarReader(BlockReader):
    def _open(self) -> None:
        self._data = self.map(self.path)
        self._keys = _KEYS[: 1 + self.details["paired"]]
        self._members: list[slice] = []
        sizes, at, end = [], 0, len(self._data) - len(_END_OF_ARCHIVE)
        while at < end:
            header = self._data[at : at + _BLOCK].tobytes()
            size = int(header[124:135], 8) if re.fullmatch(b"[0-7]{11}", header[124:135]) else 0
            self.expect(header == _tar_header(header[:100], size), self.path, f"the header at byte {at:,} is wrong")
            self._members.append(slice(at + _BLOCK, at + _BLOCK + size))
            sizes.append(len(self._arrays(-1)[0]))
            at += _BLOCK + size + -size % _BLOCK
            if len(sizes) % 256 == 0:
                self.release()
        self.expect(self._data[at:].tobytes() == _END_OF_ARCHIVE, self.path, "it is cut short")
        self.expect(len(sizes) == self.counts.get("batches", 0), self.path, "it has the wrong number of batches")
        self._found_blocks(sizes)

    def _arrays(self, member: int) -> list[Array]:
        try:
            arrays = pickles.load(self._data[self._members[member]], self._keys)
        except ValueError as error:
            raise damaged(self.path, str(error)) from None
        self.expect(len(arrays[0]) == len(arrays[-1]), self.path, "a batch's sides differ in their rows")
        return arrays

    def _decode(self, block: int) -> StoredRows:
        arrays = self._arrays(block)
        pads = [tokenizer.pad for tokenizer in self.manifest.tokenizers]
        real = interleave([of_table(_before_padding(array, pad)) for array, pad in zip(arrays, pads, strict=False)])
        return StoredRows.of_sides(list(map(of_table, arrays)), real=real.values.view(bool))


def _before_padding(ids: Array, pad: int | None) -> Array:
    """1 up to each row's last id that is not `pad`."""
    return np.logical_or.accumulate(ids[:, ::-1] != pad, axis=1)[:, ::-1].astype(np.uint8)


FORMAT, READER = NemoTar, NemoTarReader
