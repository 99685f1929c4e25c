"""Fixed stretches of a stream's final order: the unit of packing and writing.

Their borders depend on the documents alone, never on shards, so neither does the output.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, Literal

import numpy as np
from msgspec import Struct

from tokenmill.engine.core.arrays import Array, offsets_of
from tokenmill.engine.core.documents import Documents
from tokenmill.engine.core.files import drop_page_cache
from tokenmill.engine.core.splits import Stream
from tokenmill.engine.recipe.job import Job
from tokenmill.engine.storage import store
from tokenmill.engine.storage.indirect import open_entry
from tokenmill.engine.storage.slices import DocSlice, OpenSlice

WINDOW_WEIGHT = 1 << 25
# A document weighs its tokens plus this, so that a window of tiny documents needs no more memory than others.
DOCUMENT_WEIGHT = 32


class Window(Struct, frozen=True, kw_only=True):
    """Owns the documents that start at a weight from `start` up to `stop`, counted from the stream's start."""

    stream: Stream
    number: int
    start: int
    stop: int
    lead_start: int
    """Documents that reach past this weight are loaded too, though earlier windows own them."""
    last: bool
    runs: tuple[DocSlice, ...]
    documents_before: int
    tokens_before: int
    """What the stream holds before `runs`."""

    @property
    def label(self) -> str:
        return f"{self.stream} window {self.number}"


def _weight(documents: Any, tokens: Any) -> Any:
    return tokens + documents * DOCUMENT_WEIGHT


class _Cutter:
    def __init__(self) -> None:
        self.runs: deque[DocSlice] = deque()
        self.number = self.weight = self.documents_before = self.tokens_before = 0

    def cut(self, lead_in: int, *, last: bool) -> Window:
        start = self.number * WINDOW_WEIGHT
        lead_start = start - _weight(lead_in, lead_in)
        while (
            _weight(self.documents_before + self.runs[0].documents, self.tokens_before + self.runs[0].tokens)
            <= lead_start
        ):
            passed = self.runs.popleft()
            self.documents_before += passed.documents
            self.tokens_before += passed.tokens
        self.number += 1
        return Window(
            stream=self.runs[0].stream,
            number=self.number - 1,
            start=start,
            stop=start + WINDOW_WEIGHT,
            lead_start=lead_start,
            last=last,
            runs=tuple(self.runs),
            documents_before=self.documents_before,
            tokens_before=self.tokens_before,
        )


def cut_windows(runs: Iterable[DocSlice], lead_in: int) -> Iterator[Window]:
    """Yield each window as soon as its runs are known. It can see `lead_in` tokens before its own."""
    cutters: dict[Stream, _Cutter] = defaultdict(_Cutter)
    for run in runs:
        if run.documents:
            cutter = cutters[run.stream]
            cutter.runs.append(run)
            cutter.weight += _weight(run.documents, run.tokens)
            while cutter.weight > (cutter.number + 1) * WINDOW_WEIGHT:
                yield cutter.cut(lead_in, last=False)
    for cutter in cutters.values():
        yield cutter.cut(lead_in, last=True)


class OpenWindow:
    """A window's documents, and on demand their tokens."""

    def __init__(self, job: Job, window: Window) -> None:
        self.job, self.window = job, window
        self.lead = 0
        """How many of the first documents belong to earlier windows."""
        self.documents_before, self.tokens_before = window.documents_before, window.tokens_before
        """What the stream holds before `documents`."""
        self._spans: list[tuple[str, Array, Array]] = []
        parts = []
        position = _weight(window.documents_before, window.tokens_before)
        for run in window.runs:
            opened = OpenSlice(job, run)
            lengths = opened.lengths
            borders = position + offsets_of(_weight(1, lengths))
            position = borders[-1]
            own, stop = np.searchsorted(borders[:-1], [window.start, window.stop]).tolist()
            first = own
            if window.lead_start < window.start:
                first = int(np.searchsorted(borders[1:], window.lead_start, side="right"))
            self.lead += own - first
            self.documents_before += first
            self.tokens_before += int(lengths[:first].sum())
            parts.append(opened.documents(slice(first, stop)))
            self._spans.append((run.entry, opened.starts(slice(first, stop)), parts[-1].lengths))
        self.documents = Documents.join(parts)

    @cached_property
    def tokens(self) -> Array:
        return self._read("read_tokens", self.job.dtype)

    @cached_property
    def mask(self) -> Array:
        """For conversations: 1 for each token to learn from."""
        return self._read("read_mask", "u1")

    def _read(self, method: Literal["read_tokens", "read_mask"], dtype: str) -> Array:
        out = np.empty(self.documents.offsets[-1], dtype)
        position = 0
        for key, starts, lengths in self._spans:
            if count := int(lengths.sum()):
                getattr(open_entry(self.job, key), method)(out[position : position + count], starts, lengths)
                position += count
                # Scattered documents share their pages with those of other windows.
                if method == "read_tokens" and starts[-1] + lengths[-1] - starts[0] == count:
                    drop_page_cache(store.path_of(self.job, key), int(starts[0]) * out.itemsize, count * out.itemsize)
        return out
