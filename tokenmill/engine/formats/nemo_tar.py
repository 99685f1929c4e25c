"""NeMo's tarred data sets: each member is a pickled batch, and every tar holds the same number of them."""

import json
import math
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from pathlib import Path

import numpy as np

from tokenmill.engine.core.arrays import Array, Ragged, group_sums, offsets_of
from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.core.splits import FileSet, Stream
from tokenmill.engine.formats import pickles
from tokenmill.engine.formats.base import BULK, Format, Layout, Part, Section
from tokenmill.engine.formats.ragged import interleave, of_table
from tokenmill.engine.formats.reading import BlockReader, StoredRows, damaged
from tokenmill.engine.packing.rows import Rows
from tokenmill.engine.recipe.job import Job
from tokenmill.engine.tokenizers.info import TokenizerInfo

_KEYS = ("src", "tgt")
_BLOCK = 512
_END_OF_ARCHIVE = bytes(2 * _BLOCK)
# After a ustar header's checksum: a regular file, with no link, owner's name or device.
_HEADER_END = (b"0" + bytes(100) + b"ustar\x0000").ljust(_BLOCK - 156, b"\0")
_HEADER_END_SUM = sum(_HEADER_END) + sum(b" " * 8)


class NemoTar(Format):
    packings = ("batches",)
    options = ("tokens_in_batch", "batches_per_tar", "world_size")
    holds_pairs = needs_padding = folder_per_split = for_translation = True
    suffix = ".tar"
    even_files = True

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.keys = _KEYS[: 1 + self.recipe.paired]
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

    def weights(self, rows: Rows) -> Array:
        """1 for the last row of each batch."""
        assert rows.batches is not None
        return (np.diff(rows.batches, append=-1) != 0).astype(np.int64)

    def file_count(self, split: str, tokens: int, weight: int) -> int:
        ranks = self.recipe.world_size if split == "train" else 1
        return self.recipe.files_in(split) or ranks * max(1, math.ceil(weight / self.recipe.batches_per_tar / ranks))

    def encode(self, pieces: Iterable[Rows], part: Part) -> None:
        for rows in pieces:
            chunks: list[bytes | memoryview] = []
            for number, arrays in self._batches(rows):
                member = pickles.dump(arrays)
                size = sum(map(len, member))
                name = f"batch-{rows.window.window.number:06d}-{number:07d}.pkl".encode()
                chunks += _tar_header(name, size), *member, bytes(-size % _BLOCK)
                part.counts["batches"] += 1
            part.write(BULK, b"".join(chunks))

    def _batches(self, rows: Rows) -> Iterator[tuple[int, dict[str, Array]]]:
        assert rows.batches is not None
        spans = rows.spans.values
        borders = np.append(0, np.flatnonzero(self.weights(rows)) + 1)
        sides = {}
        for side, key in enumerate(self.keys):
            mine = spans["segment"] == side
            offsets = offsets_of(group_sums(spans["length"] * mine, rows.spans.offsets[borders]))
            sides[key] = Ragged(rows.tokens("<i8", mine), offsets)
        for batch, size in enumerate(np.diff(borders).tolist()):
            yield int(rows.batches[borders[batch]]), {key: ids[batch].reshape(size, -1) for key, ids in sides.items()}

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

    def usage(self, paths: Mapping[str, list[Path]], fingerprint: str) -> str:
        folders = list(dict.fromkeys(path.parent for path in next(iter(paths.values()))))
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
    if not symbols or (card := TokenizerInfo.read(folder)).kind == "bytes":
        return []
    from tokenmill.engine.tokenizers.loaded import reference_in

    return [each for each in symbols if each not in card.controls and reference_in(folder, True).id_of(each) is None]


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


def _before_padding(ids: Array, pad: int) -> Array:
    """1 up to each row's last id that is not `pad`."""
    return np.logical_or.accumulate(ids[:, ::-1] != pad, axis=1)[:, ::-1].astype(np.uint8)


FORMAT, READER = NemoTar, NemoTarReader
