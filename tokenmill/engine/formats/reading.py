"""Rows back out of finished files. It takes only the manifest: no recipe, cache or tokenizer."""

import mmap
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from tokenmill.engine.core.arrays import Array, Ragged
from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.formats.ragged import interleave
from tokenmill.engine.formats.trace import Trace
from tokenmill.engine.recipe.specs import plug_in
from tokenmill.engine.storage.manifest import Manifest, PartRecord

IGNORED = -100
"""The label that PyTorch's losses pass over."""
_TOKENS_PER_CHUNK = 1 << 21
_MAX_ROWS_PER_CHUNK = 1 << 16


@dataclass(frozen=True)
class StoredRows:
    """Consecutive rows. Each of the flat arrays has an entry for every id, or is None if the files do not say."""

    ids: Ragged
    """Padding included, and with a record's fields or a pair's sides end to end, as the trace counts positions."""
    real: Array | None = None
    """False on padding."""
    segments: Array | None = None
    """The field, the side of a pair, or BERT's segment."""
    learned: Array | None = None
    """For conversations: whether a token has a label."""
    sequences: Ragged | None = None
    """Row by row, the lengths of its sentences or packed documents."""

    def __len__(self) -> int:
        return len(self.ids)

    @classmethod
    def of_sides(cls, sides: Sequence[Ragged], **others: Any) -> "StoredRows":
        if len(sides) == 1:
            return cls(sides[0], **others)
        lengths = np.stack([side.lengths for side in sides], axis=1).ravel()
        segments = np.repeat(np.tile(np.arange(len(sides), dtype=np.uint8), len(sides[0])), lengths)
        return cls(interleave(sides), segments=segments, **others)

    @classmethod
    def join(cls, chunks: Sequence["StoredRows"]) -> "StoredRows":
        if len(chunks) == 1:
            return chunks[0]
        joined: dict[str, Any] = {}
        for name, value in vars(chunks[0]).items():
            if value is not None:
                values = [getattr(chunk, name) for chunk in chunks]
                joined[name] = Ragged.join(values) if isinstance(value, Ragged) else np.concatenate(values)
        return cls(**joined)

    def sliced(self, start: int, stop: int) -> "StoredRows":
        flat = slice(self.ids.offsets[start], self.ids.offsets[stop])
        fields: dict[str, Any] = {
            name: value.sliced(start, stop) if isinstance(value, Ragged) else value[flat]
            for name, value in vars(self).items()
            if value is not None
        }
        return StoredRows(**fields)


class Reader(ABC):
    """Reads one file with its companions. Whatever is wrong with them raises a TokenmillError that names the file."""

    def __init__(self, manifest: Manifest, part: PartRecord, locate: Callable[[str], Path]) -> None:
        self.manifest, self.details = manifest, manifest.format
        self.counts: Mapping[str, int] = part.counts
        self.paths: list[Path] = [locate(path) for path in part.files]
        self.path, self.trace_path = self.paths[0], locate(part.trace)
        self._maps: list[mmap.mmap] = []
        self._open()

    @abstractmethod
    def _open(self) -> None:
        """Check the files' outline, and find their rows."""

    @abstractmethod
    def _read(self, start: int, stop: int) -> StoredRows: ...

    def __len__(self) -> int:
        return self.counts.get("rows", 0)

    def read(self, start: int, stop: int) -> StoredRows:
        if not 0 <= start < stop <= len(self):
            raise IndexError(f"{self.path} has {len(self):,} rows, so none from {start} to {stop}")
        return self._read(start, stop)

    def chunks(self, start: int = 0, stop: int | None = None) -> Iterator[StoredRows]:
        """All rows, or those from `start` up to `stop`, few enough at a time to bound memory."""
        stop = len(self) if stop is None else stop
        width = self.manifest.recipe["seq_len"]
        for first in range(start, stop, _MAX_ROWS_PER_CHUNK):
            last = min(first + _MAX_ROWS_PER_CHUNK, stop)
            lengths = np.full(last - first, width) if width else self.text_lengths(first, last)
            cuts = np.flatnonzero(np.diff((np.cumsum(lengths) - lengths) // _TOKENS_PER_CHUNK, prepend=-1))
            for begin, end in pairwise([*(first + cuts).tolist(), last]):
                yield self.read(begin, end)
                self.release()

    def text_lengths(self, start: int, stop: int) -> Array:
        """How many of their documents' tokens these rows hold, by the trace."""
        self.expect(self.trace_path.is_file(), self.trace_path, "it is missing")
        trace = Trace(self.trace_path)
        self.expect(trace.rows == len(self), self.trace_path, "it has the wrong number of rows")
        borders = trace.borders(start, stop)
        ends = np.cumsum(trace.records(borders[0], borders[-1])["length"], dtype=np.int64)
        return np.diff(np.append(0, ends)[borders - borders[0]])

    def map(self, path: Path) -> Array:
        """A file's bytes, read as they are used."""
        try:
            with path.open("rb") as file:
                if not file.seek(0, 2):
                    return np.empty(0, np.uint8)
                self._maps.append(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        except OSError as error:
            raise TokenmillError(f"Cannot read {path}: {error.strerror}. Run the build again.") from None
        return np.frombuffer(self._maps[-1], np.uint8)

    def release(self) -> None:
        """Stop holding the pages read so far. Arrays over them stay valid."""
        for mapped in self._maps:
            mapped.madvise(mmap.MADV_DONTNEED)

    def expect(self, condition: Any, path: Path, problem: str) -> None:
        if not condition:
            raise damaged(path, problem)


class TokenStream(Reader):
    """For files of bare ids, which trainers cut into rows themselves."""

    tokens: Array

    @abstractmethod
    def document_starts(self, start: int, stop: int) -> Array:
        """Where documents start among `tokens`: at least all that do from `start` up to `stop`."""


class BlockReader(Reader):
    """For files whose rows come in blocks that are decoded whole."""

    borders: Array
    """The first row of each block, followed by the number of rows."""
    _latest: tuple[int, StoredRows] | None = None

    @abstractmethod
    def _decode(self, block: int) -> StoredRows: ...

    def _found_blocks(self, sizes: Sequence[int]) -> None:
        self.borders = np.cumsum([0, *sizes])
        self.expect(self.borders[-1] == len(self), self.path, f"it holds {self.borders[-1]:,} rows, not {len(self):,}")

    def _read(self, start: int, stop: int) -> StoredRows:
        chunks = []
        while start < stop:
            block = int(np.searchsorted(self.borders, start, side="right")) - 1
            latest = self._latest
            if latest is None or latest[0] != block:
                latest = self._latest = block, self._decode(block)
            first, end = self.borders[block], min(stop, self.borders[block + 1])
            chunks.append(latest[1].sliced(start - first, end - first))
            start = end
        return StoredRows.join(chunks)


def damaged(path: Path, problem: str) -> TokenmillError:
    return TokenmillError(f"{path} is damaged: {problem}. Run the build again.")


def open_files(manifest: Manifest, part: PartRecord, locate: Callable[[str], Path]) -> Reader:
    """`locate` says where a path in the manifest leads."""
    return plug_in("formats", manifest.format["name"]).READER(manifest, part, locate)
