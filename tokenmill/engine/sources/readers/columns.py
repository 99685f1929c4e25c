"""From Arrow's columns to records, for every reader of tables."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from tokenmill.engine.sources.problems import MAX_RECORD, TOO_LARGE, BadRecord, Unreadable, not_decodable
from tokenmill.engine.sources.readers.base import Parsed
from tokenmill.engine.sources.readers.fields import Keys, find_field
from tokenmill.engine.sources.readers.streams import BLOCK_SIZE
from tokenmill.engine.sources.settings import ReadSettings

MAX_ROWS = 1 << 14
_TEXT_TYPES = {"string", "large_string", "string_view", "binary", "large_binary", "binary_view", "null"}


@contextmanager
def as_unreadable(kind: str) -> Iterator[None]:
    """Tell Arrow's complaints about a file from the system's, which carry an error number."""
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        if getattr(error, "errno", None) or isinstance(error, MemoryError):
            raise
        raise Unreadable(
            f"it is cut short, damaged, or not {kind} ({str(error).partition('.')[0].strip()}). "
            "Fetch it again, or unpack it if it is compressed"
        ) from None


def _members(node: Any) -> dict[str, Any] | None:
    return {field.name: field.type for field in node} if isinstance(node, pa.Schema | pa.StructType) else None


def _paths(schema: pa.Schema, settings: ReadSettings) -> list[Keys]:
    paths = []
    for field in settings.fields:
        try:
            keys, kind = find_field(field, schema, _members)
        except BadRecord as problem:
            raise Unreadable(str(problem)) from None
        if str(kind.value_type if pa.types.is_dictionary(kind) else kind) not in _TEXT_TYPES:
            raise Unreadable(f"the field {field!r} holds {str(kind)[:200]}, not text. Name another with --field")
        if schema.names.count(keys[0]) > 1:
            raise Unreadable(f"it has several columns named {keys[0]!r}. Rename all but one")
        paths.append(keys)
    return paths


def needed(schema: pa.Schema, settings: ReadSettings) -> list[str]:
    """The top-level columns that hold the fields."""
    return list(dict.fromkeys(keys[0] for keys in _paths(schema, settings))) or schema.names


def small_tables(table: pa.RecordBatch, size: int = BLOCK_SIZE) -> Iterator[pa.RecordBatch]:
    """Slices that come to about `size` bytes once decoded, however uneven the rows."""
    if len(table) <= 1 or (len(table) <= MAX_ROWS and decoded_size(table) <= 2 * size):
        yield table
        return
    yield from small_tables(table.slice(0, len(table) // 2), size)
    yield from small_tables(table.slice(len(table) // 2), size)


def decoded_size(table: pa.RecordBatch) -> int:
    return sum(map(_column_size, table.columns))


def _column_size(column: pa.Array) -> int:
    """`nbytes` counts a dictionary, or the buffers behind views, once and in full whichever rows use them."""
    kind = column.type
    if not re.search("dictionary<|_view", str(kind)):
        return column.nbytes
    if kind in (pa.string_view(), pa.binary_view()):
        lengths = np.frombuffer(column.buffers()[1] or b"", "<i4")[4 * column.offset :][: 4 * len(column) : 4]
        return int(lengths.sum(dtype=np.int64)) + 16 * len(column)
    if pa.types.is_dictionary(kind) and str(kind.value_type) in ("string", "large_string", "binary", "large_binary"):
        import pyarrow.compute as pc

        return (pc.sum(pc.binary_length(column.dictionary).take(column.indices)).as_py() or 0) + 4 * len(column)
    if pa.types.is_dictionary(kind):
        return column.dictionary.nbytes * len(column) // max(1, len(column.dictionary))
    if pa.types.is_struct(kind):
        return sum(map(_column_size, column.flatten()))
    return _column_size(column.flatten()) if hasattr(kind, "value_type") else column.nbytes


def parse(tables: Iterator[pa.RecordBatch], settings: ReadSettings) -> Iterator[Parsed]:
    passed = 0
    for table in tables:
        last, size = passed + len(table), decoded_size(table)
        try:
            batch = Parsed(_values(table, settings), np.arange(passed + 1, last + 1), last, min(size, BLOCK_SIZE))
        except BadRecord:
            batch = Parsed.empty(settings.width, last, size)
            for row in range(len(table)):
                try:
                    batch.add(passed + row + 1, [column[0] for column in _values(table.slice(row, 1), settings)])
                except BadRecord as problem:
                    batch.reject(passed + row + 1, problem, "")
        passed = last
        yield batch


def _values(table: pa.RecordBatch, settings: ReadSettings) -> list[list[Any]]:
    try:
        if settings.fields:
            return [_texts(table, keys) for keys in _paths(table.schema, settings)]
        if len(table) == 1 and decoded_size(table) > MAX_RECORD:
            raise BadRecord(TOO_LARGE)
        kind = pa.struct(table.schema)
        return [[_as_json(record, kind) for record in table.to_pylist(maps_as_pydicts="lossy")]]
    except UnicodeDecodeError:
        raise BadRecord(not_decodable("utf-8").partition(" (")[0]) from None
    except msgspec.DecodeError as error:
        raise BadRecord(f"a JSON column is not valid ({error})") from None


def _texts(table: pa.RecordBatch, keys: Keys) -> list[Any]:
    column = table.column(keys[0])
    for key in keys[1:]:
        column = column.flatten()[column.type.get_field_index(key)]
    if str(column.type) not in ("string", "large_string"):
        column = column.cast(pa.large_binary()).view(pa.large_string())
    if column.nbytes > MAX_RECORD:
        import pyarrow.compute

        if pyarrow.compute.max(pyarrow.compute.binary_length(column)).as_py() > MAX_RECORD:
            raise BadRecord(TOO_LARGE)
    return column.to_pylist()


def _as_json(value: Any, kind: pa.DataType) -> Any:
    """A value as its JSON file had it: a table gives every record each key that any has, as a null."""
    if isinstance(kind, pa.JsonType):
        return value and msgspec.json.decode(value)
    if isinstance(value, dict) and isinstance(kind, pa.StructType):
        return {key: _as_json(item, kind.field(key).type) for key, item in value.items() if item is not None}
    if isinstance(value, list) and hasattr(kind, "value_type"):
        return [_as_json(item, kind.value_type) for item in value]
    return value
