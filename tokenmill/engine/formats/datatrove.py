"""datatrove's and Nanotron's files: bare ids in .ds, where documents end in .ds.index, and .ds.metadata."""

import math
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from tokenmill.engine.core.arrays import Array
from tokenmill.engine.core.splits import FileSet
from tokenmill.engine.core.tokenizer import Tokenizer
from tokenmill.engine.formats.bare import Bare, BareReader, BareWriter
from tokenmill.engine.formats.base import BULK, Fragment, Layout, Section
from tokenmill.engine.formats.reading import StoredRows
from tokenmill.engine.packing.rows import Rows
from tokenmill.engine.storage.manifest import Manifest
from tokenmill.engine.tokenizers.info import TokenizerInfo


class DatatroveWriter(BareWriter, frozen=True):
    def encode(self, chunks: Iterable[Rows], fragment: Fragment) -> None:
        for rows in chunks:
            fragment.write("ends", fragment.counts["tokens"] + np.cumsum(rows.lengths))
            super().encode([rows], fragment)


class Datatrove(Bare):
    writer_type = DatatroveWriter
    packings, implied_packings = ("none",), ("concat",)
    suffix = ".ds"
    buckets = ("s3",)
    pattern = "{name}_{i:05d}"

    def layout(self, files: FileSet, counts: Mapping[str, int]) -> Layout:
        path = self.path(files)
        return {path: [Section(BULK)], f"{path}.index": [Section("ends", plus="tokens")]}

    def extras(self, sets: Mapping[FileSet, Mapping[str, int]], fingerprint: str) -> dict[str, bytes]:
        first_line = f"{Path(self.job.tokenizer.name).expanduser()}|{self.writer.dtype.itemsize}"
        tokens = {files: counts.get("tokens", 0) for files, counts in sets.items()}
        return {
            f"{self.path(files)}.metadata": f"{first_line}\n{count}\n{_readable(count)}".encode()
            for files, count in tokens.items()
        }

    def usage(self, manifest: Manifest) -> str:
        paths = self.paths_in(manifest)
        if self.recipe.flat and len(paths) > 1:
            return "# Nanotron trains on every .ds file in a folder, held-out ones too. For it, build without --flat."
        tokenizer, lines = self.job.tokenizer, [f"dataset_folder: {next(iter(paths.values()))[0].parent}"]
        if self.job.folders.remote_out:  # Nanotron looks for the .metadata files on local disks only.
            lines += [
                f"tokenizer_name: {Path(tokenizer.name).expanduser()}",
                f"token_size_in_bytes: {self.writer.dtype.itemsize}",
                f"vocab_size: {tokenizer.vocab_size}",
            ]
        if not _loads_by_name(tokenizer):
            lines.append(
                f"# Nanotron cannot load {tokenizer.name}, which the .metadata files name. "
                "For Nanotron, build with a Hub id or a transformers folder as --tokenizer."
            )
        return "\n".join(lines)


def _loads_by_name(tokenizer: Tokenizer) -> bool:
    """Whether `AutoTokenizer` takes the name: not a single file, nor a name that only Megatron or tokenmill knows."""
    path = Path(tokenizer.name).expanduser()
    if TokenizerInfo.read(Path(tokenizer.folder)).kind in ("sentencepiece", "bytes"):
        return False
    return path.is_dir() or not (path.is_file() or re.fullmatch(r"megatron-[^/]*", tokenizer.name))


def _readable(tokens: int) -> str:
    thousands = int(math.log10(max(tokens, 1))) // 3
    return f"{tokens / 1000**thousands:.4g} {['', *'kMGTP'][thousands]}T"


class DatatroveReader(BareReader):
    def _open(self) -> None:
        super()._open()
        index = self.map(self.paths[1])
        self.expect(len(index) == 8 * len(self), self.paths[1], "its size is wrong")
        self._ends = index.view("<i8")

    def _read(self, start: int, stop: int) -> StoredRows:
        borders = np.append(self._ends[start - 1] if start else 0, self._ends[start:stop])
        ordered = (np.diff(borders, prepend=0, append=len(self.tokens)) >= 0).all()
        self.expect(ordered and self._ends[-1] == len(self.tokens), self.paths[1], "its documents' ends are wrong")
        return self.between(borders)

    def document_starts(self, start: int, stop: int) -> Array:
        return np.append(0, self._ends[slice(*np.searchsorted(self._ends, [start, stop]))])


FORMAT, READER = Datatrove, DatatroveReader
