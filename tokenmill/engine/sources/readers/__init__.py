"""File formats. Each that `InputFormat` lists is a module here with a `READER`, which declares what it can do."""

from functools import cache
from importlib import import_module
from posixpath import splitext
from typing import get_args

from msgspec import structs

from tokenmill.engine.recipe.inputs import InputFormat
from tokenmill.engine.sources.readers.base import InputReader
from tokenmill.engine.sources.readers.compression import SUFFIXES
from tokenmill.engine.sources.settings import DEFAULT_FIELDS, ReadSettings

NAMES: tuple[str, ...] = get_args(InputFormat)


@cache
def reader_named(name: str) -> InputReader:
    return import_module(f"{__name__}.{name}").READER


@cache
def _by_suffix() -> dict[str, str]:
    return {suffix: name for name in NAMES for suffix in reader_named(name).suffixes}


def format_of(name: str) -> str | None:
    """The format that a file's name shows."""
    stem, suffix = splitext(name.lower())
    return _by_suffix().get(splitext(stem)[1] if suffix in SUFFIXES else suffix)


def has_fields(format: str | None) -> bool:
    return format is not None and reader_named(format).has_fields


def for_formats(settings: ReadSettings, formats: frozenset[str]) -> ReadSettings:
    """Without what files of these formats ignore, so that changing it does not tokenize them again."""
    used = {option for format in formats for option in reader_named(format).options}
    ignored = {option for name in NAMES for option in reader_named(name).options} - used
    # Text has no fields, and a pair's second one is the path of its target.
    is_text = settings.declared and not any(map(has_fields, formats))
    blank = ReadSettings(fields=DEFAULT_FIELDS * settings.width if is_text else settings.fields)
    return structs.replace(settings, **{name: getattr(blank, name) for name in ("fields", *ignored)})
