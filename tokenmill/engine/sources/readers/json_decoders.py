"""JSON decoders that build only the wanted fields of a record, and pass over the rest."""

from functools import lru_cache
from operator import attrgetter
from typing import Any

import msgspec

from tokenmill.engine.sources.readers.fields import Keys, choices


class _Never:
    """No JSON value decodes to this type."""


@lru_cache(maxsize=64)
def decoder_for(fields: tuple[str, ...], paths: tuple[Keys, ...]) -> tuple[Any, list[Any]]:
    """A decoder for records that have the fields under these keys, and a getter for each field.

    It refuses a record that has a better spelling of a key, so a record's value never depends on its neighbours.
    """
    if not fields:
        return msgspec.json.Decoder(dict), []
    getters = [attrgetter(".".join(map(_attribute, keys))) for keys in paths]
    return msgspec.json.Decoder(_type_of(list(zip(fields, paths, strict=True)))), getters


def _type_of(wanted: list[tuple[str, Keys]]) -> Any:
    """The type of a value, given what is left of each field that leads through it, and the keys for that."""
    if not all(keys for _, keys in wanted):
        return _Never if any(keys for _, keys in wanted) else str | None
    below: dict[str, list[tuple[str, Keys]]] = {}
    barred = set()
    for field, keys in wanted:
        for key, left in choices(field):
            if key == keys[0]:
                below.setdefault(key, []).append((left, keys[1:]))
                break
            barred.add(key)
    if barred & below.keys() or any(set(key) & set('"\\') or not key.isprintable() for key in {*barred, *below}):
        return _Never  # msgspec cannot express these, so such records are read one by one.
    members = [(_attribute(key), _type_of(inner)) for key, inner in below.items()]
    absent = [(_attribute(key), _Never, None) for key in barred]
    names = {_attribute(key): key for key in (*below, *barred)}
    return msgspec.defstruct("Record", [*members, *absent], rename=names, gc=False)


def _attribute(key: str) -> str:
    return "key_" + key.encode().hex()
