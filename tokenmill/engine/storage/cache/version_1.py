"""Finds what release 0.1.0 left in a cache. Its files lay straight in --cache-dir, perhaps among the user's own."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec import Struct

from tokenmill.engine.core.disk import read_checked
from tokenmill.engine.core.files import decode_checked
from tokenmill.engine.recipe.job import Folders, is_output_folder

_FOLDERS = ("claims", "store", "records", "spool", "training", "downloads", "tokenizers", "inputs", "memory")


class _Claim(Struct):
    home: str
    builds: dict[str, list[str]]


def was_used(cache: Path) -> bool:
    return (cache / "claims").is_dir() and (cache / "tokenizers" / "v1").is_dir()


def leftovers(folders: Folders) -> Iterator[Path]:
    """What this output folder no longer needs, in its own cache and in shared ones."""
    yield from filter(os.path.lexists, (folders.private / "cache" / name for name in _FOLDERS))
    listed = read_checked(folders.private / "claims", list[str]) or []
    for cache in {folders.cache.parent, *(Path(claim).parent.parent for claim in listed)}:
        yield from _in_shared_cache(cache, folders.manifest_dir)
    if listed:
        yield folders.private / "claims"


def _in_shared_cache(cache: Path, manifest_dir: Path) -> Iterator[Path]:
    """Only what a claim refers to, or what carries the release's checksum. Other folders' claims still hold."""
    dropped: dict[Path, set[str]] = {}
    kept: list[set[str]] = []
    for path in filter(_is_checked, cache.glob("claims/*")):
        claim = read_checked(path, _Claim) or _Claim(read_checked(path, str) or "", {})  # The latter never finished.
        names = {name for names in claim.builds.values() for name in names}
        if (cache / claim.home).resolve() != manifest_dir and is_output_folder(cache / claim.home):
            kept.append(names)
        else:
            dropped[path] = names
    yield from (cache / name for name in set[str]().union(*dropped.values()).difference(*kept))
    if dropped and not kept:
        for pattern in ("store/*/*", "inputs/*", "tokenizers/*/*", "downloads/*", "downloads/*/*"):
            yield from filter(_is_checked, cache.glob(pattern))
    yield from dropped


def _is_checked(path: Path) -> bool:
    """Whether a file is a checked record, or ends with one and its length."""
    try:
        with path.open("rb") as file:
            file.seek(max(0, path.stat().st_size - (1 << (26 if path.suffix == ".claim" else 20))))
            text = file.read()
        if (length := int.from_bytes(text[-8:], "little")) < len(text):
            text = text[-8 - length : -8]
        decode_checked(text.decode(), Any)
    except (OSError, ValueError):
        return False
    return True
