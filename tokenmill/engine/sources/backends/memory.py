"""A Dataset or DataFrame. Workers cannot see the caller's memory, so it is written to the cache as JSON Lines."""

import json
from collections.abc import Iterator
from typing import Any

import msgspec

from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.core.files import atomic_file, checksum_range, key_of, signature
from tokenmill.engine.sources.backends.base import Backend, Found, FoundFile
from tokenmill.engine.sources.model import File
from tokenmill.engine.sources.problems import missing_field
from tokenmill.engine.sources.readers import format_of
from tokenmill.engine.sources.readers.fields import first_choice
from tokenmill.engine.sources.settings import Address, ListSettings
from tokenmill.engine.storage import cache

_NAME = "data.jsonl"
_ROWS_PER_CHUNK = 256


def _written(settings: ListSettings, address: Address, split: str | None, table: Any) -> FoundFile:
    name = f"{address.name}/{split}" if split else address.name
    path = settings.folders.cache / "memory" / key_of(settings.folders.manifest_dir, address.origin, split)
    draft = path.with_suffix(".new")
    with atomic_file(draft) as file:
        for rows in _rows(table, name, settings.reading.fields):
            file.write(_as_json_lines(rows))
    # The old copy stays if it is the same, and its signature with it.
    if path.exists() and checksum_range(path) == checksum_range(draft):
        cache.discard(draft)
    else:
        draft.replace(path)
    copy = File(
        name=name,
        path=str(path),
        size=path.stat().st_size,
        signature=signature(path) or "",
        format=format_of(_NAME) or "",
        inode=f"memory-{id(table)}",
    )
    return FoundFile(_NAME, copy, split=split)


def _rows(table: Any, name: str, fields: tuple[str, ...]) -> Iterator[list[dict[str, Any]]]:
    is_frame = not hasattr(table, "column_names")
    present = [str(column) for column in table.columns] if is_frame else table.column_names
    chosen = {field: first_choice(field, present) for field in fields}
    if missing := [field for field, choice in chosen.items() if not choice]:
        raise TokenmillError(f"{name}: {missing_field(missing[0], present)}.")
    columns = list(dict.fromkeys(choice[0] for choice in chosen.values() if choice)) or present
    if repeated := [column for column in columns if present.count(column) > 1]:
        raise TokenmillError(f"{name} has several columns named {repeated[0]!r}. Rename all but one.")
    if not is_frame:
        for batch in table.with_format(None).select_columns(columns).iter(_ROWS_PER_CHUNK):
            yield [dict(zip(batch, row, strict=True)) for row in zip(*batch.values(), strict=True)]
        return
    for start in range(0, len(table), _ROWS_PER_CHUNK):
        part = table.iloc[start : start + _ROWS_PER_CHUNK, [present.index(column) for column in columns]]
        values = part.astype(object).where(part.notna(), None).to_numpy().tolist()
        yield [dict(zip(columns, row, strict=True)) for row in values]


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else {"type": type(value).__name__}


def _as_json_lines(rows: list[dict[str, Any]]) -> bytes:
    rows = [{key: _decoded(value) for key, value in row.items()} for row in rows]
    try:
        return msgspec.json.Encoder(enc_hook=_plain).encode_lines(rows)
    except UnicodeEncodeError:  # Escaped, half a surrogate pair becomes a bad record with its row's number.
        return "".join(json.dumps(row, default=_plain) + "\n" for row in rows).encode()


def _decoded(value: Any) -> Any:
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else value


class MemoryBackend(Backend):
    encoding = "utf-8"

    def find(self, settings: ListSettings, address: Address) -> Found:
        data = settings.memory.data
        if data is None:
            raise TokenmillError(
                f"{address.name} was in another process's memory. Pass the object to Recipe and call tokenmill.build "
                "there, or save it to a file."
            )
        tables = data if isinstance(data, dict) else {None: data}
        return Found([_written(settings, address, split and str(split), table) for split, table in tables.items()])


BACKEND = MemoryBackend()
