"""A split's rows as examples, under the names that transformers' models take."""

import operator
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tokenmill.engine.core.arrays import Array, offsets_of, ranges
from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.core.files import signature
from tokenmill.engine.formats.reading import IGNORED, Reader, TokenStream, open_files
from tokenmill.engine.formats.trace import Trace
from tokenmill.engine.recipe.specs import format_spec, formats_that, packing_spec
from tokenmill.engine.storage.manifest import PartRecord, read_manifest
from tokenmill.engine.storage.manifest_dirs import find_manifest_dir

Example = dict[str, Array]
# Each holds a few file descriptors, of which a process commonly has 1,024.
_MAX_OPEN_READERS = 128


class TokenDataset:
    """A map-style data set, as `torch.utils.data.DataLoader` and transformers' `Trainer` take it.

    With `seq_len`, the documents of a megatron, nanogpt or datatrove build are read end to end in rows of that length.
    With `separate_documents`, any row that may hold several has positions that keep a causal model's attention apart.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        split: str = "train",
        *,
        seq_len: int | None = None,
        separate_documents: bool = False,
    ) -> None:
        self.folder = find_manifest_dir(Path(folder).expanduser().resolve())
        self.manifest = read_manifest(self.folder)
        self._recipe, format = self.manifest.recipe, format_spec(self.manifest.format["name"])
        self._packing = packing_spec(self.manifest.format["packing"])
        self._separate = separate_documents or self._recipe["position_ids"]
        if split not in self.manifest.splits:
            raise TokenmillError(f"{self.folder} has no {split} split, only: {', '.join(self.manifest.splits)}.")
        if format.holds_text:
            raise TokenmillError(f"{self.folder} holds text, not ids. Build it with a tokenizer and another --format.")
        self.parts = [part for part in self.manifest.splits[split].parts if part.rows]
        if split == "train":
            self._check_mixed()
        self._languages = self._language_symbols() if format.for_translation else {}
        self._signatures = [self._signatures_of(part) for part in self.parts]
        self._readers: dict[int, Reader] = {}
        self.seq_len = None if seq_len is None else self._length_to_cut(seq_len)
        self._starts = offsets_of([part.counts["tokens" if self.seq_len else "rows"] for part in self.parts])

    def _check_mixed(self) -> None:
        recipe = self._recipe
        weighted = any(recipe["weight"] or [source["weight"] for source in recipe["sources"]])
        if recipe["separate_sources"] and weighted and len(recipe["sources"]) > 1 and not recipe["token_budget"]:
            raise TokenmillError(
                f"{self.folder} leaves its weights to Megatron's trainer, so its rows are not in those shares. "
                "Build it again without --separate-sources, or with --token-budget."
            )

    def _language_symbols(self) -> dict[str, int | None]:
        """Multilingual tars leave it to their reader to say which language a pair is in."""
        if not (groups := {part.group for part in self.parts} - {""}):
            return {}
        from tokenmill.engine.tokenizers.info import TokenizerInfo
        from tokenmill.engine.tokenizers.references import load_reference

        folder = self.folder / self.manifest.tokenizers[0].folder
        info = TokenizerInfo.read(folder)
        if info.remote_code:  # A loader runs no code that comes with a folder.
            return {group: info.controls.get(f"<{group}>") for group in groups}
        reference = load_reference(folder, info, parse=True)
        return {group: reference.id_of(f"<{group}>") for group in groups}

    def _length_to_cut(self, seq_len: int) -> int | None:
        """None if the build's own rows have that length."""
        if seq_len < 1:
            raise TokenmillError(f"seq_len must be at least 1, not {seq_len}.")
        is_stream = isinstance(self._reader(0), TokenStream)
        if not is_stream and seq_len == self._recipe["seq_len"]:
            return None
        if not is_stream or len(self.manifest.tokenizers) > 1:
            raise TokenmillError(
                f"seq_len cuts one field of a {formats_that(lambda format: format.bare_ids)} build, "
                f"which {self.folder} is not. Leave it out, or build again with --seq-len."
            )
        return seq_len

    def __len__(self) -> int:
        return -(-int(self._starts[-1]) // (self.seq_len or 1))

    def __getitem__(self, index: int) -> Example:
        index = range(len(self))[operator.index(index)]
        example = self._cut_row(index * self.seq_len, self.seq_len) if self.seq_len else self._row(index)
        return {name: values.astype(np.int64) for name, values in example.items()}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_readers": {}}

    @property
    def fillers(self) -> dict[str, int]:
        """What pads each column, where that is not 0."""
        return {"input_ids": self.manifest.tokenizers[0].pad or 0, "labels": IGNORED}

    def _signatures_of(self, part: PartRecord) -> list[str | None]:
        return [signature(self.folder / path) for path in part.files]

    def _reader(self, number: int) -> Reader:
        reader = self._readers.pop(number, None)
        if reader is None:
            part = self.parts[number]
            rebuilt = self._signatures_of(part) != self._signatures[number]
            if rebuilt and read_manifest(self.folder).files != self.manifest.files:
                raise TokenmillError(f"{self.folder} was built again while it was being read. Open it anew.")
            reader = open_files(self.manifest, part, self.folder.joinpath)
        if len(self._readers) >= _MAX_OPEN_READERS:
            del self._readers[next(iter(self._readers))]
        self._readers[number] = reader
        return reader

    def _locate(self, position: int) -> tuple[int, int]:
        """The number of the part that holds a row, or with `seq_len` a token, and its position there."""
        number = int(np.searchsorted(self._starts, position, side="right")) - 1
        return number, position - int(self._starts[number])

    def _cut_row(self, start: int, length: int) -> Example:
        ids = np.full(length, self.fillers["input_ids"])
        filled, count = 0, min(length, self._starts[-1] - start)
        starts = [count]
        while filled < count:
            number, offset = self._locate(start + filled)
            reader = self._reader(number)
            assert isinstance(reader, TokenStream)
            tokens = reader.tokens[offset : offset + count - filled]
            ids[filled : filled + len(tokens)] = tokens
            if self._separate:
                found = reader.document_starts(offset, offset + len(tokens)) - offset
                starts += (filled + found[(found >= 0) & (found < len(tokens))]).tolist()
            filled += len(tokens)
        real = np.arange(length) < count
        labels = np.where(real, ids, IGNORED)
        if self._separate:
            return _packed(ids, labels, starts)
        return {"input_ids": ids, "attention_mask": real, "labels": labels}

    def _row(self, index: int) -> Example:
        number, offset = self._locate(index)
        reader = self._reader(number)
        row = reader.read(offset, offset + 1)
        ids = row.ids.values.astype(np.int64)
        real = np.ones(len(ids), bool) if row.real is None else row.real
        if row.segments is not None and self._packing.two_segments:
            return {"input_ids": ids, "attention_mask": real, "token_type_ids": row.segments}
        if row.segments is not None and self.manifest.format.get("paired"):
            source = ids[real & (row.segments == 0)]
            if (symbol := self._languages.get(self.parts[number].group)) is not None:
                source = np.insert(source, 0, symbol)
            target = ids[real & (row.segments == 1)]
            return {"input_ids": source, "attention_mask": np.ones_like(source), "labels": target}
        labels = np.where(real if row.learned is None else row.learned, ids, IGNORED)
        if self._packing.lists_documents and row.sequences is not None:
            return _packed(ids, labels, offsets_of(row.sequences.values))
        if self._separate and self._packing.shares_rows:
            return _packed(ids, labels, [*Trace(reader.trace_path).row(offset)["position"].tolist(), real.sum()])
        return {"input_ids": ids, "attention_mask": real, "labels": labels}


def _packed(ids: Array, labels: Array, starts: Sequence[int] | Array) -> Example:
    """Models keep documents apart where positions start again, but only when they get no attention mask."""
    lengths = np.diff(np.union1d(starts, [0, len(ids)]))
    positions = ranges(np.zeros_like(lengths), lengths)
    return {"input_ids": ids, "position_ids": positions, "labels": np.where(positions, labels, IGNORED)}


def stack(examples: Sequence[Mapping[str, Array]], fillers: Mapping[str, int]) -> Example:
    """A batch, in which each column is padded to its longest row."""
    batch = {}
    for name in examples[0]:
        rows = [example[name] for example in examples]
        table = batch[name] = np.full((len(rows), max(map(len, rows))), fillers.get(name, 0), np.int64)
        for target, row in zip(table, rows, strict=True):
            target[: len(row)] = row
            if name == "position_ids":
                target[len(row) :] = np.arange(len(target) - len(row))
    return batch


def check_ranks(rows: int, rank: int, world_size: int) -> None:
    if not 0 <= rank < world_size:
        raise TokenmillError(f"rank must be from 0 to world_size - 1, not {rank} of {world_size}.")
    if rows < world_size:
        raise TokenmillError(f"{rows:,} rows are too few for {world_size:,} ranks.")
