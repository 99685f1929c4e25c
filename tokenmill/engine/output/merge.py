"""Join fragments into files. Every block's position is known beforehand, so any worker can put any block there."""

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
from tokenmill.engine.formats.base import Format, Section
from tokenmill.engine.output.staging import full_layout, open_in_place, staged_path, write_at
from tokenmill.engine.output.write import Block, Written, WrittenFragment
from tokenmill.engine.recipe.job import Folders
from tokenmill.engine.storage.manifest import FileRecord, SetRecord

_BYTES_PER_TASK = 1 << 27
_FILES_PER_TASK = 64


class Placement(Struct):
    """Bytes and their position in a staged file."""

    path: str
    content: bytes | Block
    offset: int = 0
    file_size: int = 0
    plus: int = 0
    receipt: str = ""
    done: bool = False
    """This very run wrote the block in its place, so there is nothing to copy or check."""

    @property
    def size(self) -> int:
        return len(self.content) if isinstance(self.content, bytes) else self.content.size


class Merged(StepResult):
    checksums: list[str | None]
    """For each placement. None if its block was damaged."""


def lay_out(format: Format, written: Iterable[Written]) -> tuple[list[SetRecord], list[Placement]]:
    """Work out every file from its fragments, given in order. The records' blocks are still to be filled in."""
    by_set: dict[FileSet, list[tuple[WrittenFragment, Written]]] = defaultdict(list)
    for task in written:
        for fragment in task.fragments:
            by_set[fragment.files].append((fragment, task))

    sets, placements = [], []
    for files, members in sorted(by_set.items()):
        counts, ledger = Counter[str](), Ledger()
        for fragment, _ in members:
            counts.update(fragment.counts)
            ledger.update(fragment.ledger)
        records = []
        for path, contents in full_layout(format, files, counts).items():
            # The empty start makes the file, even if nothing follows.
            own = [placement for content in [b"", *contents] for placement in _placements(path, content, members)]
            records.append(FileRecord(path, _line_up(format.job.folders, own), []))
            placements += own
        if not format.allows_empty_files:
            _check_filled(files, counts["rows"], records)
        sets.append(SetRecord(files, dict(counts), dict(ledger), records[:-1], trace=records[-1]))
    return sets, placements


def _placements(
    path: str, content: bytes | Section, members: list[tuple[WrittenFragment, Written]]
) -> Iterator[Placement]:
    if isinstance(content, bytes):
        yield Placement(path, content)
        return
    plus = 0
    for fragment, task in members:
        if (block := fragment.blocks.get(content.name)) and block.size:
            yield Placement(path, block, plus=plus, receipt=task.receipt, done=not task.reused)
        plus += fragment.counts.get(content.plus, 0) if content.plus else 0


def _line_up(folders: Folders, placements: list[Placement]) -> int:
    offset, size = 0, sum(placement.size for placement in placements)
    for placement in placements:
        placement.offset, placement.file_size = offset, size
        placement.done &= _lies_in_place(folders, placement)
        offset += placement.size
    return size


def _lies_in_place(folders: Folders, placement: Placement) -> bool:
    block = placement.content
    if isinstance(block, bytes) or folders.staging / block.path != staged_path(folders, placement.path):
        return False
    if block.offset != placement.offset:
        raise AssertionError(f"a block of {placement.path} lies at {block.offset}, not {placement.offset}")
    return True


def _check_filled(files: FileSet, rows: int, records: list[FileRecord]) -> None:
    if not rows and files.count > 1:
        raise TokenmillError(f"The {files.stream} split has too few rows for {files.count} files. Lower --files.")
    # A split without rows is left to the ledger's check, which can say where its documents went.
    if rows and (empty := [record.path for record in records if not record.size]):
        raise TokenmillError(f"{empty[0]} would be empty, and could not be opened. Check --field.")


def group_placements(placements: Iterable[Placement]) -> Iterator[list[Placement]]:
    group: list[Placement] = []
    size, paths = 0, set[str]()
    for placement in placements:
        if size >= _BYTES_PER_TASK or len(paths) >= _FILES_PER_TASK:
            yield group
            group, size, paths = [], 0, set()
        group.append(placement)
        size += 0 if placement.done else placement.size
        paths.add(placement.path)
    if group:
        yield group


@step("merge", scope="never")
def place_blocks(folders: Folders, placements: list[Placement]) -> Merged:
    with ExitStack() as stack:
        descriptors = {}
        for path, size in {placement.path: placement.file_size for placement in placements}.items():
            descriptors[path] = open_in_place(staged_path(folders, path))
            stack.callback(os.close, descriptors[path])
            if os.fstat(descriptors[path]).st_size > size:
                os.ftruncate(descriptors[path], size)
        checksums = [_place(folders, placement, descriptors[placement.path]) for placement in placements]
        for descriptor in descriptors.values():
            os.fsync(descriptor)
    return Merged(checksums=checksums, size=sum(placement.size for placement in placements))


def _place(folders: Folders, placement: Placement, descriptor: int) -> str | None:
    block = placement.content
    if isinstance(block, bytes):
        write_at(descriptor, block, placement.offset)
        return checksum(block)
    if placement.done:
        return block.checksum

    found, shifted = new_checksum(), new_checksum()
    offset, copying = placement.offset, not _lies_in_place(folders, placement)
    with suppress(FileNotFoundError):
        for chunk in read_range(folders.staging / block.path, block.offset, block.size):
            found.update(chunk)
            if placement.plus:
                np.frombuffer(chunk, "<i8", len(chunk) // 8)[:] += placement.plus
                shifted.update(chunk)
            if copying:
                write_at(descriptor, chunk, offset)
            offset += len(chunk)
    if found.hexdigest() != block.checksum:
        (folders.staging / placement.receipt).unlink(missing_ok=True)
        return None
    return (shifted if placement.plus else found).hexdigest()
