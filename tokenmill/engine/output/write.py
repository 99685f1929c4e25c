"""Encode a task's rows into parts of files."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import groupby
from pathlib import Path

import numpy as np
from msgspec import Struct

from tokenmill.engine.core.arrays import Array, offsets_of
from tokenmill.engine.core.files import drop_page_cache, key_of, new_checksum
from tokenmill.engine.core.ledger import Counts, Ledger
from tokenmill.engine.core.splits import FileSet
from tokenmill.engine.core.step import StepResult, step
from tokenmill.engine.formats import format_of, trace
from tokenmill.engine.formats.base import BULK, Section
from tokenmill.engine.output.assign_files import Cut
from tokenmill.engine.output.staging import full_layout, open_in_place, staged_path, write_at
from tokenmill.engine.packing.base import packing_of
from tokenmill.engine.packing.rows import Rows
from tokenmill.engine.packing.windows import Window
from tokenmill.engine.recipe.job import Job


class Block(Struct):
    """Bytes that lie in the staging folder."""

    path: str
    offset: int
    size: int
    checksum: str


class WrittenPart(Struct):
    files: FileSet
    counts: Counts
    ledger: Counts
    blocks: dict[str, Block]
    """By section."""


class Written(StepResult):
    parts: list[WrittenPart]
    receipt: str
    """A file in the staging folder, whose removal has the task run again."""


@step("write", scope="build")
def write_cuts(job: Job, cuts: tuple[Cut, ...]) -> Written:
    key = key_of(job.identity, cuts)
    folder = job.folders.staging / "parts"
    planner = _Planner(job)
    parts = []
    for files, group in groupby(cuts, lambda cut: cut.files):
        mine = list(group)
        with closing(_Part(job, folder / f"{key}.{files.number}", _bulk_place(job, files, mine[0].offset))) as part:
            format_of(job).encode(part.observe(rows for cut in mine for rows in planner.pieces(cut)), part)
        parts.append(WrittenPart(files, dict(part.counts), dict(part.ledger), part.blocks()))

    folder.mkdir(parents=True, exist_ok=True)
    (folder / key).touch()
    return Written(
        parts=parts,
        receipt=f"parts/{key}",
        signatures=job.folders.signatures(folder / key),
        documents=sum(part.counts.get("documents", 0) for part in parts),
        tokens=sum(part.counts.get("tokens", 0) for part in parts),
        size=sum(block.size for part in parts for block in part.blocks.values()),
    )


def _bulk_place(job: Job, files: FileSet, offset: int | None) -> tuple[Path, int] | None:
    """Where a part's bulk belongs in its final file, if that is known."""
    for path, items in full_layout(job, files, {}).items():
        if offset is not None and Section(BULK) in items:
            head = items[: items.index(Section(BULK))]
            sizes = [len(item) for item in head if isinstance(item, bytes)]
            if len(sizes) == len(head):
                return staged_path(job.folders, path), sum(sizes) + offset
    return None


class _Planner:
    """Keeps the latest window, which the next cut often shares."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._latest: dict[Window, tuple[Rows, Array]] = {}

    def pieces(self, cut: Cut) -> Iterator[Rows]:
        if cut.start == cut.stop:
            return iter(())
        if cut.window not in self._latest:
            self._latest.clear()
            rows = packing_of(self._job).rows_of(cut.window)
            self._latest[cut.window] = rows, offsets_of(format_of(self._job).weights(rows))[:-1]
        rows, starts = self._latest[cut.window]
        return rows.part(*np.searchsorted(starts, [cut.start, cut.stop]).tolist()).in_pieces()


class _Sink:
    def __init__(self, path: Path, offset: int) -> None:
        self.path, self.offset, self.size = path, offset, 0
        self.digest = new_checksum()
        self.descriptor = open_in_place(path)

    def write(self, data: memoryview) -> None:
        self.digest.update(data)
        write_at(self.descriptor, data, self.offset + self.size)
        self.size += len(data)


class _Part:
    def __init__(self, job: Job, stem: Path, bulk_place: tuple[Path, int] | None) -> None:
        self._job, self._stem = job, stem
        self._sinks = {BULK: _Sink(*bulk_place)} if bulk_place else {}
        self._in_place = self._sinks.get(BULK)
        self.counts: Counter[str] = Counter()
        self.ledger = Ledger()

    def write(self, section: str, data: bytes | memoryview | Array) -> None:
        if section not in self._sinks:
            self._sinks[section] = _Sink(Path(f"{self._stem}.{section}"), 0)
        if isinstance(data, np.ndarray):
            data = np.ascontiguousarray(data).reshape(-1).view(np.uint8).data
        self._sinks[section].write(memoryview(data).cast("B"))

    def observe(self, pieces: Iterable[Rows]) -> Iterator[Rows]:
        """Count and trace each piece once the format has come back for the next."""
        for rows in pieces:
            yield rows
            tally = rows.tally()
            totals = tally.report()
            self.ledger.update(tally)
            self.counts.update(rows=len(rows), **{unit: totals[unit]["written"] for unit in ("documents", "tokens")})
            trace.encode(rows, self)

    def close(self) -> None:
        for sink in self._sinks.values():
            os.close(sink.descriptor)
        if self._in_place and self._in_place.size:
            drop_page_cache(self._in_place.path, self._in_place.offset, self._in_place.size)

    def blocks(self) -> dict[str, Block]:
        staging = self._job.folders.staging
        return {
            section: Block(str(sink.path.relative_to(staging)), sink.offset, sink.size, sink.digest.hexdigest())
            for section, sink in self._sinks.items()
        }
