"""Small facts that are costly to find again, kept in the cache. Losing one costs only time."""

from pathlib import Path
from typing import Any

from tokenmill.engine.core.files import encode_checked, write_atomically
from tokenmill.engine.core.step import CACHE_VERSION
from tokenmill.engine.recipe.job import Job


def path_of(job: Job, key: str) -> Path:
    return job.folders.cache / "inputs" / f"{key}.{CACHE_VERSION}"


def keys(job: Job) -> set[str]:
    """Every key that something is remembered under."""
    return {path.name.partition(".")[0] for path in (job.folders.cache / "inputs").glob(f"*.{CACHE_VERSION}")}


def remember(path: Path, value: Any) -> None:
    write_atomically(path, encode_checked(value).encode())
