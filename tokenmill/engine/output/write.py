"""Encode a task's rows into fragments of files."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import lru_cache
from itertools import groupby
from pathlib import Path

import numpy as np
from msgspec import Struct

from tokenmill.engine.core.arrays import Array, offsets_of
from tokenmill.engine.core.files import drop_page_cache, key_of, new_checksum
from tokenmill.engine.core.ledger import Counts, Ledger
from tokenmill.engine.core.splits import FileSet
from tokenmill.engine.core.step import StepResult, step
from tokenmill.engine.formats import trace
from tokenmill.engine.formats.base import BULK, Layout, Section, Writer
from tokenmill.engine.output.assign_files import RowRange
from tokenmill.engine.output.staging import open_in_place, staged_path, write_at
from tokenmill.engine.packing.rows import Rows
from tokenmill.engine.packing.windows import Window


class Block(Struct):
    """Bytes that lie in the staging folder."""

    path: str
    offset: int
    size: int
    checksum: str


class WrittenFragment(Struct):
    files: FileSet
    counts: Counts
    ledger: Counts
    blocks: dict[str, Block]
    """By section."""


class Written(StepResult):
    fragments: list[WrittenFragment]
    receipt: str
    """A file in the staging folder, whose removal has the task run again."""


def bulk_start(layout: Layout) -> tuple[str, int] | None:
    """The file that holds the bulk section and where in it that starts, unless another section comes before."""
    for path, contents in layout.items():
        if Section(BULK) in contents:
            head = contents[: contents.index(Section(BULK))]
            sizes = [len(content) for content in head if isinstance(content, bytes)]
            return (path, sum(sizes)) if len(sizes) == len(head) else None
    return None


@step("write", scope="build")
def write_rows(writer: Writer, ranges: tuple[RowRange, ...], bulk_starts: list[tuple[str, int] | None]) -> Written:
    """`bulk_starts` has an entry for each of the ranges' file sets."""
    folders, receipt = writer.folders, f"fragments/{key_of(writer.identity, ranges, bulk_starts)}"

    @lru_cache(1)  # The next file often starts in the same window.
    def plan(window: Window) -> tuple[Rows, Array]:
        rows = writer.packing.rows_of(window)
        return rows, offsets_of(writer.items(rows))[:-1]

    def chunks(wanted: Iterable[RowRange]) -> Iterator[Rows]:
        for row_range in wanted:
            if row_range.start < row_range.stop:
                rows, firsts = plan(row_range.window)
                yield from rows.sliced(*np.searchsorted(firsts, [row_range.start, row_range.stop]).tolist()).in_chunks()

    fragments = []
    for (files, group), bulk in zip(groupby(ranges, lambda rows: rows.files), bulk_starts, strict=True):
        own = list(group)
        offset = own[0].offset
        in_place = _Sink(staged_path(folders, bulk[0]), bulk[1] + offset) if bulk and offset is not None else None
        with closing(_Fragment(folders.staging / f"{receipt}.{files.number}", in_place)) as fragment:
            writer.encode(fragment.observe(chunks(own)), fragment)
        blocks = {section: sink.block(folders.staging) for section, sink in fragment.sinks.items()}
        fragments.append(WrittenFragment(files, dict(fragment.counts), dict(fragment.ledger), blocks))

    os.close(open_in_place(folders.staging / receipt))
    return Written(
        fragments=fragments,
        receipt=receipt,
        signatures=folders.signatures(folders.staging / receipt),
        documents=sum(fragment.counts.get("documents", 0) for fragment in fragments),
        tokens=sum(fragment.counts.get("tokens", 0) for fragment in fragments),
        size=sum(block.size for fragment in fragments for block in fragment.blocks.values()),
    )


class _Sink:
    def __init__(self, path: Path, offset: int) -> None:
        self.path, self.offset, self.size = path, offset, 0
        self.digest = new_checksum()
        self.descriptor = open_in_place(path)

    def write(self, data: memoryview) -> None:
        self.digest.update(data)
        write_at(self.descriptor, data, self.offset + self.size)
        self.size += len(data)

    def block(self, staging: Path) -> Block:
        return Block(str(self.path.relative_to(staging)), self.offset, self.size, self.digest.hexdigest())


class _Fragment:
    """Each section goes to a file of its own, except a bulk section that is written in place."""

    def __init__(self, stem: Path, in_place: _Sink | None) -> None:
        self._stem, self._in_place = stem, in_place
        self.sinks = {BULK: in_place} if in_place else {}
        self.counts: Counter[str] = Counter()
        self.ledger = Ledger()

    def write(self, section: str, data: bytes | memoryview | Array) -> None:
        if section not in self.sinks:
            self.sinks[section] = _Sink(Path(f"{self._stem}.{section}"), 0)
        if isinstance(data, np.ndarray):
            data = np.ascontiguousarray(data).reshape(-1).view(np.uint8).data
        self.sinks[section].write(memoryview(data).cast("B"))

    def observe(self, chunks: Iterable[Rows]) -> Iterator[Rows]:
        """Count and trace each chunk once the writer has come back for the next."""
        for rows in chunks:
            yield rows
            tally = rows.tally()
            totals = tally.report()
            self.ledger.update(tally)
            self.counts.update(rows=len(rows), **{unit: totals[unit]["written"] for unit in ("documents", "tokens")})
            trace.encode(rows, self)

    def close(self) -> None:
        for sink in self.sinks.values():
            os.close(sink.descriptor)
        if self._in_place and self._in_place.size:
            drop_page_cache(self._in_place.path, self._in_place.offset, self._in_place.size)
