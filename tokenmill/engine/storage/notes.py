"""Small facts that are costly to find again, kept in the cache. Losing one costs only time."""

from pathlib import Path
from typing import Any

from tokenmill.engine.core.files import encode_checked, write_atomically
from tokenmill.engine.core.step import CACHE_VERSION
from tokenmill.engine.recipe.job import Folders


def path_of(folders: Folders, key: str) -> Path:
    return folders.cache / "inputs" / f"{key}.{CACHE_VERSION}"


def keys(folders: Folders) -> set[str]:
    """Every key that something is remembered under."""
    return {path.name.partition(".")[0] for path in (folders.cache / "inputs").glob(f"*.{CACHE_VERSION}")}


def remember(path: Path, value: Any) -> None:
    write_atomically(path, encode_checked(value).encode())
