"""Finding a field among a record's keys or a table's columns."""

from collections.abc import Callable, Collection, Iterator
from functools import cache
from typing import Any

from tokenmill.engine.sources.problems import BadRecord, missing_field

Keys = tuple[str, ...]
Members = Callable[[Any], dict[str, Any] | None]
"""What a record, or a table's type, holds by name; None if it is not of a kind that has names."""


@cache
def choices(field: str) -> list[tuple[str, str]]:
    """The keys that a field may start with, best first, each with what is then left of the field."""
    head, _, rest = field.partition(".")
    ways = [(field, ""), *([(head, rest)] if rest else [])]
    spellings = (str, str.lower, str.capitalize, str.upper)
    return list(dict.fromkeys((spell(key), left) for spell in spellings for key, left in ways))


def first_choice(field: str, names: Collection[str]) -> tuple[str, str] | None:
    return next((choice for choice in choices(field) if choice[0] in names), None)


def find_field(field: str, root: Any, members: Members) -> tuple[Keys, Any]:
    """The keys that lead to a field, and what lies there. A null on the way ends the search."""
    keys: Keys = ()
    node, left = root, field
    while left and node is not None:
        named = members(node) or {}
        if not (choice := first_choice(left, named)):
            raise BadRecord(missing_field(field, _leaves(root, members, depth=3)))
        key, left = choice
        keys, node = (*keys, key), named[key]
    return keys, node


def json_members(node: Any) -> dict[str, Any] | None:
    return node if isinstance(node, dict) else None


def _leaves(node: Any, members: Members, depth: int) -> Iterator[str]:
    for key, child in (members(node) or {}).items():
        if depth > 1 and members(child):
            yield from (f"{key}.{leaf}" for leaf in _leaves(child, members, depth - 1))
        else:
            yield key
