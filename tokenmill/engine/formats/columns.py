"""The columns that the arrow and parquet formats share."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from tokenmill.engine.core.arrays import Array, Ragged, offsets_of, ranges
from tokenmill.engine.formats.base import Format
from tokenmill.engine.formats.reading import IGNORED, Reader, StoredRows, damaged
from tokenmill.engine.packing.rows import Kind, Rows
from tokenmill.engine.packing.windows import OpenWindow
from tokenmill.engine.recipe.job import Job
from tokenmill.engine.recipe.output import PackingName

_NARROW = ("attention_mask", "special_tokens_mask", "token_type_ids")


class Table(Format):
    packings = ("none", "concat", "chunk", "best-fit", "bert")
    options: ClassVar[tuple[str, ...]] = ("special_tokens_mask", "token_type_ids", "position_ids")
    holds_loss_masks = holds_pairs = True
    pattern = "{name}-{i:05d}-of-{count:05d}"

    @classmethod
    def default_packing(cls, seq_len: int | None, chat: bool) -> PackingName:
        return "none" if not seq_len else "best-fit" if chat else "concat"

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.refuse_ids_from(1 << 31, "Use --format datatrove.")
        recipe = self.recipe
        wanted = {
            "input_ids": True,
            "attention_mask": True,
            "labels": recipe.chat or recipe.paired,
            "token_type_ids": recipe.token_type_ids or recipe.packing == "bert",
            "special_tokens_mask": recipe.special_tokens_mask,
            "position_ids": recipe.position_ids,
            "seq_lengths": recipe.chat or recipe.packing == "best-fit",
        }
        self.types = {name: np.dtype("i1" if name in _NARROW else "<i4") for name in wanted if wanted[name]}

    @cached_property
    def schema(self) -> pa.Schema:
        return pa.schema({name: pa.list_(pa.from_numpy_dtype(dtype)) for name, dtype in self.types.items()})

    def details(self) -> dict[str, Any]:
        return super().details() | {"columns": list(self.types)}

    def record_batches(self, pieces: Iterable[Rows]) -> Iterator[pa.RecordBatch]:
        window = frames = None
        for rows in pieces:
            if self.recipe.special_tokens_mask and rows.window is not window:
                window, frames = rows.window, _frames(self.job, rows.window)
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
        target = int(spans["length"].sum(where=spans["segment"] == 1)) if self.recipe.paired else 0
        special = {"seq_lengths": int(spans["opens"].sum()), "labels": target if self.recipe.paired else total}
        return {name: special.get(name, total - target) for name in self.types}

    def _columns(self, rows: Rows, frames: Array | None) -> dict[str, Ragged]:
        columns = {}
        if self.recipe.paired:
            target = rows.only(rows.spans.values["segment"] == 1)
            columns["labels"] = Ragged.from_lengths(target.tokens("<i4"), target.lengths)
            rows = rows.only(rows.spans.values["segment"] == 0)

        spans = rows.spans.values
        real = spans["kind"] != Kind.PAD
        flat = {"input_ids": rows.tokens("<i4"), "attention_mask": rows.flags(real)}
        if self.recipe.chat:
            flat["labels"] = np.where(rows.loss_mask().view(bool), flat["input_ids"], np.int32(IGNORED))
        if "token_type_ids" in self.types:
            flat["token_type_ids"] = rows.flags(spans["segment"] * (self.recipe.packing == "bert"))
        if frames is not None:
            flat["special_tokens_mask"] = rows.flags(spans["kind"] != Kind.TEXT, frames)
        if "position_ids" in self.types:
            # Without packing, a row is one text, however many fields it came from.
            lengths = rows.lengths if self.recipe.packing == "none" else rows.sequences().values
            flat["position_ids"] = ranges(np.zeros_like(lengths), lengths)
        if "seq_lengths" in self.types:
            # TRL needs them to add up to the row, and there the labels keep padding out of the loss.
            columns["seq_lengths"] = rows.sequences(real | self.recipe.chat)
        offsets = offsets_of(rows.lengths)
        return columns | {name: Ragged(values, offsets) for name, values in flat.items()}


def _frames(job: Job, window: OpenWindow) -> Array:
    """For each stored token, 1 if it is among those put around its text. Sentences are stored without any."""
    documents, tokenizer = window.documents, job.tokenizer
    flags = np.zeros(documents.offsets[-1], np.uint8)
    if not job.recipe.by_sentence:
        ending = len(tokenizer.suffix) + (job.recipe.eos and tokenizer.suffix[-1:] != (tokenizer.eos,))
        # Of a pair, only the source gets a mask.
        units = documents.first_units[:-1] if job.recipe.paired else np.arange(len(documents.unit_lengths))
        units = units[documents.units[:, 0] > 0] if job.recipe.paired else units
        for index in range(len(tokenizer.prefix)):
            flags[documents.unit_offsets[units] + index] = 1
        for index in range(ending):
            flags[documents.unit_offsets[units + 1] - 1 - index] = 1
    return flags


def decode(batch: pa.RecordBatch, reader: Reader) -> StoredRows:
    path, columns, paired = reader.path, reader.details["columns"], reader.details["paired"]
    try:
        batch.validate(full=True)
    except pa.ArrowException as error:
        raise damaged(path, str(error)) from None
    if batch.schema.names != columns:
        raise damaged(path, f"its columns are not {', '.join(columns)}")
    found = {name: _ragged(batch.column(name), np.dtype("i1" if name in _NARROW else "<i4")) for name in columns}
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
