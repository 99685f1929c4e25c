"""Small facts that are costly to find again, kept in the cache. Losing one costs only time."""

from pathlib import Path
from typing import Any

from tokenmill.engine.files import seal, unseal, write_atomically
from tokenmill.engine.job import Job
from tokenmill.engine.store import VERSION


def path_of(job: Job, key: str) -> Path:
    return job.folders.cache / "inputs" / f"{key}.{VERSION}"


def keys(job: Job) -> set[str]:
    """Every key that something is remembered under."""
    return {path.name.partition(".")[0] for path in (job.folders.cache / "inputs").glob(f"*.{VERSION}")}


def remember(path: Path, value: Any) -> None:
    write_atomically(path, seal(value).encode())


def recall(path: Path, kind: Any) -> Any:
    """What was remembered, or None if it is missing or damaged."""
    try:
        return unseal(path.read_text(encoding="utf-8"), kind)
    except (FileNotFoundError, ValueError):
        return None
