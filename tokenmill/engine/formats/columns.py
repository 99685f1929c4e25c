"""The columns that the arrow and parquet formats share."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from tokenmill.engine.core.arrays import Array, Ragged, offsets_of, ranges
from tokenmill.engine.formats.base import Format, Writer
from tokenmill.engine.formats.reading import IGNORED, Reader, StoredRows, damaged
from tokenmill.engine.packing.rows import Kind, Rows
from tokenmill.engine.packing.windows import OpenWindow
from tokenmill.engine.recipe.output import PackingName


def _type_of(column: str) -> np.dtype[Any]:
    return np.dtype("i1" if column in ("attention_mask", "special_tokens_mask", "token_type_ids") else "<i4")


class ColumnWriter(Writer, frozen=True):
    paired: bool
    by_sentence: bool
    eos: bool
    special_tokens_mask: bool
    token_type_ids: bool
    position_ids: bool

    @cached_property
    def types(self) -> dict[str, np.dtype[Any]]:
        wanted = {
            "input_ids": True,
            "attention_mask": True,
            "labels": self.packing.chat or self.paired,
            "token_type_ids": self.token_type_ids or self.packing.two_segments,
            "special_tokens_mask": self.special_tokens_mask,
            "position_ids": self.position_ids,
            "seq_lengths": self.packing.chat or self.packing.lists_documents,
        }
        return {name: _type_of(name) for name in wanted if wanted[name]}

    @cached_property
    def schema(self) -> pa.Schema:
        return pa.schema({name: pa.list_(pa.from_numpy_dtype(dtype)) for name, dtype in self.types.items()})

    def record_batches(self, chunks: Iterable[Rows]) -> Iterator[pa.RecordBatch]:
        window = frames = None
        for rows in chunks:
            if self.special_tokens_mask and rows.window is not window:
                window, frames = rows.window, self._frames(rows.window)
            columns = self._columns(rows, frames)
            yield self.record_batch([columns[name] for name in self.types])

    def record_batch(self, columns: list[Ragged]) -> pa.RecordBatch:
        # From buffers, since pa.array() would import pandas.
        arrays = []
        for column, dtype, field in zip(columns, self.types.values(), self.schema, strict=True):
            values = column.values.view(dtype) if column.values.itemsize == 1 else column.values
            data = pa.py_buffer(np.ascontiguousarray(values, dtype))
            items = pa.Array.from_buffers(field.type.value_type, len(values), [None, data])
            offsets = pa.py_buffer(column.offsets.astype("<i4"))
            arrays.append(pa.Array.from_buffers(field.type, len(column), [None, offsets], children=[items]))
        return pa.RecordBatch.from_arrays(arrays, schema=self.schema)

    def value_counts(self, rows: Rows) -> dict[str, int]:
        """How many values each column has."""
        spans = rows.spans.values
        total = int(spans["length"].sum())
        target = int(spans["length"].sum(where=spans["segment"] == 1)) if self.paired else 0
        special = {"seq_lengths": int(spans["opens"].sum()), "labels": target if self.paired else total}
        return {name: special.get(name, total - target) for name in self.types}

    def _columns(self, rows: Rows, frames: Array | None) -> dict[str, Ragged]:
        columns = {}
        if self.paired:
            target = rows.only(rows.spans.values["segment"] == 1)
            columns["labels"] = Ragged.from_lengths(target.tokens("<i4"), target.lengths)
            rows = rows.only(rows.spans.values["segment"] == 0)

        spans = rows.spans.values
        real = spans["kind"] != Kind.PAD
        flat = {"input_ids": rows.tokens("<i4"), "attention_mask": rows.flags(real)}
        if self.packing.chat:
            flat["labels"] = np.where(rows.loss_mask().view(bool), flat["input_ids"], np.int32(IGNORED))
        if "token_type_ids" in self.types:
            flat["token_type_ids"] = rows.flags((spans["segment"] > 0) & self.packing.two_segments)
        if frames is not None:
            flat["special_tokens_mask"] = rows.flags(spans["kind"] != Kind.TEXT, frames)
        if "position_ids" in self.types:
            # Without packing, a row is one text, however many fields it came from.
            lengths = rows.sequences().values if self.packing.needs_seq_len else rows.lengths
            flat["position_ids"] = ranges(np.zeros_like(lengths), lengths)
        if "seq_lengths" in self.types:
            # TRL needs them to add up to the row, and there the labels keep padding out of the loss.
            columns["seq_lengths"] = rows.sequences(real | self.packing.chat)
        offsets = offsets_of(rows.lengths)
        return columns | {name: Ragged(values, offsets) for name, values in flat.items()}

    def _frames(self, window: OpenWindow) -> Array:
        """For each stored token, 1 if it is among those put around its text. Sentences are stored without any."""
        documents, tokenizer = window.documents, self.packing.tokenizers[0]
        flags = np.zeros(documents.offsets[-1], np.uint8)
        if not self.by_sentence:
            ending = len(tokenizer.suffix) + (self.eos and tokenizer.suffix[-1:] != (tokenizer.eos,))
            # Of a pair, only the source gets a mask.
            sources = documents.first_units[:-1][documents.units[:, 0] > 0]
            units = sources if self.paired else np.arange(len(documents.unit_lengths))
            for index in range(len(tokenizer.prefix)):
                flags[documents.unit_offsets[units] + index] = 1
            for index in range(ending):
                flags[documents.unit_offsets[units + 1] - 1 - index] = 1
        return flags


class Columnar(Format):
    writer: ColumnWriter
    packings = ("none", "concat", "chunk", "best-fit", "bert")
    options: ClassVar[tuple[str, ...]] = ("special_tokens_mask", "token_type_ids", "position_ids")
    holds_loss_masks = holds_pairs = True
    id_limit = 1 << 31
    pattern = "{name}-{i:05d}-of-{count:05d}"
    buckets = ("s3", "gs")

    @classmethod
    def default_packing(cls, seq_len: int | None, chat: bool) -> PackingName:
        if not seq_len:
            return "none"
        return "best-fit" if chat else "concat"

    def details(self) -> dict[str, Any]:
        return super().details() | {"columns": list(self.writer.types)}


def decode(batch: pa.RecordBatch, reader: Reader) -> StoredRows:
    path, columns, paired = reader.path, reader.details["columns"], reader.details["paired"]
    try:
        batch.validate(full=True)
    except pa.ArrowException as error:
        raise damaged(path, str(error)) from None
    if batch.schema.names != columns:
        raise damaged(path, f"its columns are not {', '.join(columns)}")
    found = {name: _ragged(batch.column(name), _type_of(name)) for name in columns}
    ids = found["input_ids"]
    for name in set(columns) - {"seq_lengths", "labels" if paired else ""}:
        if not np.array_equal(found[name].offsets, ids.offsets):
            raise damaged(path, f"{name} and input_ids differ in length")
    if paired:
        return StoredRows.of_sides([ids, found["labels"]])
    return StoredRows(
        ids,
        real=found["attention_mask"].values.view(bool),
        segments=found["token_type_ids"].values.view(np.uint8) if "token_type_ids" in found else None,
        learned=found["labels"].values != IGNORED if "labels" in found else None,
        sequences=found.get("seq_lengths"),
    )


def _ragged(column: pa.ListArray, dtype: np.dtype[Any]) -> Ragged:
    _, offset_buffer, _, value_buffer = column.buffers()
    offsets = np.frombuffer(offset_buffer, "<i4", len(column) + 1, 4 * column.offset).astype(np.int64)
    values = np.frombuffer(value_buffer or b"", dtype, offsets[-1])
    return Ragged(values[offsets[0] :], offsets - offsets[0])
