"""A shell expands an unquoted glob before tokenmill sees it. This finds the glob again."""

# ruff: noqa: RUF071 - names are compared character by character

import glob
import locale
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import groupby
from os.path import commonprefix, dirname, normpath
from typing import Any

from tokenmill.engine.core.errors import StaleStateError, TokenmillError
from tokenmill.engine.recipe.job import Folders, Job
from tokenmill.engine.recipe.loading import make_recipe
from tokenmill.engine.sources.from_recipe import list_settings
from tokenmill.engine.sources.listing.source import list_source
from tokenmill.engine.sources.model import InputFile
from tokenmill.engine.sources.reading import first_records

_MAX_TYPED = 50
_MAX_EMPTY_SIZE = 1 << 14


def with_globs_restored(values: dict[str, Any]) -> dict[str, Any]:
    """The command line's values, with a glob in place of paths that are exactly its matches, in a shell's order.

    They may also have been typed one by one. So they stay separate sources if each has a weight or its own output,
    and where the glob would give the same data.
    """
    paths, weights = list(values["sources"]), values.get("weight") or ()
    if len(paths) < 2 or len(weights) == len(paths) or (values.get("separate_sources") and not weights):
        return values
    with suppress(locale.Error):
        locale.setlocale(locale.LC_COLLATE, "")
    sources: list[str] = []
    is_mixed = weights or values.get("token_budget")  # A mix draws from each source apart.
    for pattern, matches in _stretches(paths, [dirname, _ending]):
        is_needed = pattern and (is_mixed or _are_shards(matches) or _reads_otherwise(values, pattern, matches))
        sources += [pattern] if pattern and is_needed else matches
    return values | {"sources": sources}


def _stretches(paths: list[str], keys: list[Callable[[str], str]]) -> Iterator[tuple[str | None, list[str]]]:
    """Stretches of paths, each with its glob if it has one. Several globs are told apart by folder, then ending."""
    if (pattern := _glob_of(paths)) or not keys:
        yield pattern, paths
        return
    for _, stretch in groupby(paths, keys[0]):
        yield from _stretches(list(stretch), keys[1:])


def _glob_of(paths: list[str]) -> str | None:
    if len(paths) < 2 or not all(map(os.path.lexists, paths)):
        return None
    if not any(_is_sorted(paths, key) for key in (str, locale.strxfrm)):
        return None
    parts, wanted = [path.split("/") for path in paths], sorted(map(normpath, paths))
    columns = [list(column) for column in zip(*parts, strict=False)]
    for narrow in (False, True):
        if len(set(map(len, parts))) == 1:
            names = [_wildcard(column, narrow) for column in columns]
        else:
            root = commonprefix(paths).split("/")[:-1]
            names = [*map(glob.escape, root), "**", _wildcard([path[-1] for path in parts], narrow)]
        pattern = "/".join(names)
        if sorted(map(normpath, glob.iglob(pattern, recursive=True))) == wanted:  # noqa: PTH207 - Path matches dots
            return pattern
    return None


def _is_sorted(paths: list[str], key: Callable[[str], str]) -> bool:
    with suppress(ValueError, OSError):  # The locale cannot compare a name that it cannot encode.
        return sorted(paths, key=key) == paths
    return False


def _wildcard(names: list[str], narrow: bool) -> str:
    """A pattern for these names: by their ending alone, or by all that they share at both ends."""
    if len(set(names)) == 1:
        return glob.escape(names[0])
    start = commonprefix(names) if narrow else ""
    end = commonprefix([name[len(start) :][::-1] for name in names])[::-1]
    if not narrow or "." not in end:
        end = "".join(end.partition(".")[1:])
    return f"{glob.escape(start)}*{glob.escape(end)}"


def _ending(path: str) -> str:
    return os.path.splitext(path)[1]  # noqa: PTH122


def _are_shards(paths: list[str]) -> bool:
    """Numbered alike, or too many to have been typed."""
    return len(paths) > _MAX_TYPED or len({re.sub(r"\d+", "0", path) for path in paths}) == 1


def _reads_otherwise(values: dict[str, Any], pattern: str, paths: list[str]) -> bool:
    """Whether the glob gives other files than its matches do one by one, or another order, or holds empty files."""
    try:
        job, whole = _listed(values, [pattern])
    except TokenmillError:
        return bool(values.get("split"))  # The glob's own message lists its splits.
    with suppress(TokenmillError, StaleStateError):
        apart = _listed(values, paths)[1]
        described = [[(normpath(file.name), file.split) for file in files] for files in (whole, apart)]
        return described[0] != described[1] or any(_is_empty(job, file) for file in whole)
    return True


def _listed(values: dict[str, Any], sources: list[str]) -> tuple[Job, list[InputFile]]:
    recipe = make_recipe(values | {"sources": sources, "settle": None})
    job = Job(recipe, Folders.of(recipe))
    return job, [file for number in range(len(sources)) for file in list_source(job, number).files]


def _is_empty(job: Job, file: InputFile) -> bool:
    """A header, a footer or compression gives even a file without records a few bytes."""
    if file.size > _MAX_EMPTY_SIZE or len(file.sides) > 1:
        return False
    settings = list_settings(job, 0)
    batches = first_records(settings, file.sides, settings.reading, _MAX_EMPTY_SIZE)[0]
    texts = (text for records in batches for column in records.columns for text in column)
    return not any(records.rejects for records in batches) and not any(text and str(text).strip() for text in texts)
