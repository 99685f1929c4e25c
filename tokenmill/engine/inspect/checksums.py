"""Compare the files with the manifest's checksums, block by block and in parallel."""

from collections.abc import Iterator
from concurrent.futures import Executor
from pathlib import Path

from tokenmill.engine.core.files import checksum_range
from tokenmill.engine.storage.manifest import FileRecord

_BYTES_PER_CALL = 1 << 25


def damaged_files(manifest_dir: Path, records: list[FileRecord], pool: Executor) -> dict[str, str]:
    """What is wrong with each file that is not as it was written."""
    problems = {record.path: problem for record in records if (problem := _wrong_size(manifest_dir, record))}
    calls = [(record.path, *group) for record in records if record.path not in problems for group in _groups(record)]
    for (path, *_), problem in zip(
        calls, pool.map(lambda call: _compare(manifest_dir / call[0], *call[1:]), calls), strict=True
    ):
        if problem:
            problems.setdefault(path, problem)
    return problems


def _wrong_size(manifest_dir: Path, record: FileRecord) -> str | None:
    path = manifest_dir / record.path
    if not path.is_file():
        return "is missing"
    size = path.stat().st_size
    return None if size == record.size else f"has {size:,} bytes, not {record.size:,}"


def _groups(record: FileRecord) -> Iterator[tuple[int, list[tuple[int, str]]]]:
    """Consecutive blocks, with where they start."""
    start = stop = 0
    blocks = []
    for size, expected in record.blocks:
        blocks.append((size, expected))
        stop += size
        if stop - start >= _BYTES_PER_CALL or stop == record.size:
            yield start, blocks
            start, blocks = stop, []


def _compare(path: Path, start: int, blocks: list[tuple[int, str]]) -> str | None:
    for size, expected in blocks:
        try:
            if checksum_range(path, start, size) != expected:
                return f"fails its checksum in bytes {start:,} to {start + size - 1:,}"
        except OSError as error:
            return f"cannot be read ({error.strerror})"
        start += size
    return None
