"""Join parts into files. Every block's place is known beforehand, so any worker can put any block there."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress

import numpy as np
from msgspec import Struct

from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.core.files import checksum, new_checksum, read_range
from tokenmill.engine.core.ledger import Ledger
from tokenmill.engine.core.splits import FileSet
from tokenmill.engine.core.step import StepResult, step
from tokenmill.engine.formats import format_of
from tokenmill.engine.output.staging import full_layout, open_in_place, staged_path, write_at
from tokenmill.engine.output.write import Block, Written, WrittenPart
from tokenmill.engine.recipe.job import Job
from tokenmill.engine.storage.manifest import FileRecord, SetRecord

_BYTES_PER_TASK = 1 << 27
_FILES_PER_TASK = 64


class Placement(Struct):
    """Bytes and their place in a staged file."""

    path: str
    file_size: int
    offset: int
    content: bytes | Block
    plus: int = 0
    receipt: str = ""
    settled: bool = False
    """This very run wrote the block in its place, so there is nothing to copy or check."""

    @property
    def size(self) -> int:
        return len(self.content) if isinstance(self.content, bytes) else self.content.size


class Merged(StepResult):
    checksums: list[str | None]
    """For each placement. None if its part was damaged."""


def lay_out(job: Job, written: Iterable[Written]) -> tuple[list[SetRecord], list[Placement]]:
    """Work out every file from its parts, given in order. The records' blocks are still to be filled in."""
    parts: dict[FileSet, list[tuple[WrittenPart, Written]]] = defaultdict(list)
    for task in written:
        for part in task.parts:
            parts[part.files].append((part, task))

    sets, placements = [], []
    for files, members in sorted(parts.items()):
        counts, ledger = Counter[str](), Ledger()
        for part, _ in members:
            counts.update(part.counts)
            ledger.update(part.ledger)
        records = []
        for path, items in full_layout(job, files, counts).items():
            mine = [Placement(path, 0, 0, b"")]
            for item in items:
                if isinstance(item, bytes):
                    mine.append(Placement(path, 0, 0, item))
                    continue
                plus = 0
                for part, task in members:
                    if (block := part.blocks.get(item.name)) and block.size:
                        mine.append(Placement(path, 0, 0, block, plus, task.receipt, settled=not task.reused))
                    plus += part.counts.get(item.plus, 0) if item.plus else 0
            records.append(FileRecord(path, _line_up(job, mine), []))
            placements += mine
        _refuse_if_empty(job, files, counts, records)
        *data, trace = records
        sets.append(SetRecord(files, dict(counts), dict(ledger), data, trace))
    return sets, placements


def _line_up(job: Job, placements: list[Placement]) -> int:
    size = sum(placement.size for placement in placements)
    offset = 0
    for placement in placements:
        placement.offset, placement.file_size = offset, size
        placement.settled &= _lies_in_place(job, placement)
        offset += placement.size
    return size


def _lies_in_place(job: Job, placement: Placement) -> bool:
    block = placement.content
    if isinstance(block, bytes) or job.folders.staging / block.path != staged_path(job.folders, placement.path):
        return False
    if block.offset != placement.offset:
        raise AssertionError(f"a part of {placement.path} lies at {block.offset}, not {placement.offset}")
    return True


def _refuse_if_empty(job: Job, files: FileSet, counts: Counter[str], records: list[FileRecord]) -> None:
    if format_of(job).allows_empty_files:
        return
    if not counts["rows"] and files.count > 1:
        raise TokenmillError(f"The {files.stream} split has too few rows for {files.count} files. Lower --files.")
    # A split without rows is left to the ledger's check, which can say where its documents went.
    if counts["rows"] and (empty := [record.path for record in records if not record.size]):
        raise TokenmillError(f"{empty[0]} would be empty, and could not be opened. Check --field.")


def share_out(placements: Iterable[Placement]) -> Iterator[list[Placement]]:
    group: list[Placement] = []
    size, paths = 0, set[str]()
    for placement in placements:
        if size >= _BYTES_PER_TASK or len(paths) >= _FILES_PER_TASK:
            yield group
            group, size, paths = [], 0, set()
        group.append(placement)
        size += 0 if placement.settled else placement.size
        paths.add(placement.path)
    if group:
        yield group


@step("merge", scope="never")
def place(job: Job, placements: list[Placement]) -> Merged:
    with ExitStack() as stack:
        descriptors = {}
        for path, size in {placement.path: placement.file_size for placement in placements}.items():
            descriptors[path] = open_in_place(staged_path(job.folders, path))
            stack.callback(os.close, descriptors[path])
            if os.fstat(descriptors[path]).st_size > size:
                os.ftruncate(descriptors[path], size)
        checksums = [_place(job, placement, descriptors[placement.path]) for placement in placements]
        for descriptor in descriptors.values():
            os.fsync(descriptor)
    return Merged(checksums=checksums, size=sum(placement.size for placement in placements))


def _place(job: Job, placement: Placement, descriptor: int) -> str | None:
    block = placement.content
    if isinstance(block, bytes):
        write_at(descriptor, block, placement.offset)
        return checksum(block)
    if placement.settled:
        return block.checksum

    found, shifted = new_checksum(), new_checksum()
    offset, copying = placement.offset, not _lies_in_place(job, placement)
    with suppress(FileNotFoundError):
        for piece in read_range(job.folders.staging / block.path, block.offset, block.size):
            found.update(piece)
            if placement.plus:
                np.frombuffer(piece, "<i8", len(piece) // 8)[:] += placement.plus
                shifted.update(piece)
            if copying:
                write_at(descriptor, piece, offset)
            offset += len(piece)
    if found.hexdigest() != block.checksum:
        (job.folders.staging / placement.receipt).unlink(missing_ok=True)
        return None
    return (shifted if placement.plus else found).hexdigest()
