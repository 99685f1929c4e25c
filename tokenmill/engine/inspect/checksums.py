"""Compare the files with the manifest's checksums, block by block and in parallel."""

from collections.abc import Iterator
from concurrent.futures import Executor
from pathlib import Path

from tokenmill.engine.core.files import checksum_range
from tokenmill.engine.storage.manifest import FileRecord

_BYTES_PER_CALL = 1 << 25


def damaged_files(manifest_dir: Path, records: list[FileRecord], pool: Executor) -> list[str]:
    """What is wrong with each file that is not as it was written."""
    problems, calls = {}, []
    for record in records:
        path = manifest_dir / record.path
        if not path.is_file():
            problems[record.path] = "is missing"
        elif (size := path.stat().st_size) != record.size:
            problems[record.path] = f"has {size:,} bytes, not {record.size:,}"
        else:
            calls += [(record.path, *group) for group in _groups(record)]
    # Unlike `submit`, `map` cancels the remaining calls on Ctrl-C.
    for name, problem in pool.map(lambda call: (call[0], _compare(manifest_dir / call[0], *call[1:])), calls):
        if problem:
            problems.setdefault(name, problem)
    return [f"{name} {problem}." for name, problem in problems.items()]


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
