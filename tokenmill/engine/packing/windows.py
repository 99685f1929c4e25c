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
from tokenmill.engine.storage import store
from tokenmill.engine.storage.indirect import open_entry
from tokenmill.engine.storage.slices import DocSlice, OpenSlice
from tokenmill.engine.storage.store import StoreSettings

WINDOW_COST = 1 << 25
# A document costs its tokens plus this, so that a window of tiny documents needs no more memory than others.
DOCUMENT_COST = 32


class Window(Struct, frozen=True, kw_only=True):
    """Owns the documents that start from `start` up to `stop`. A position is the cost of all documents before it."""

    stream: Stream
    number: int
    start: int
    stop: int
    lead_start: int
    """Documents that reach past this position are loaded too, though earlier windows own them."""
    last: bool
    slices: tuple[DocSlice, ...]
    documents_before: int
    tokens_before: int
    """What the stream holds before `slices`."""
    extra_batches: int = 0
    """How many more batches than it needs a batching packing must make of it."""

    @property
    def label(self) -> str:
        return f"{self.stream} window {self.number}"


def _cost(documents: Any, tokens: Any) -> Any:
    return tokens + documents * DOCUMENT_COST


class _Cutter:
    def __init__(self) -> None:
        self.slices: deque[DocSlice] = deque()
        self.number = self.cost = self.documents_before = self.tokens_before = 0

    def cut(self, lead_in: int, *, last: bool) -> Window:
        start = self.number * WINDOW_COST
        lead_start = start - _cost(lead_in, lead_in)
        position = _cost(self.documents_before, self.tokens_before)
        while (position := position + _cost(self.slices[0].documents, self.slices[0].tokens)) <= lead_start:
            passed = self.slices.popleft()
            self.documents_before += passed.documents
            self.tokens_before += passed.tokens
        self.number += 1
        return Window(
            stream=self.slices[0].stream,
            number=self.number - 1,
            start=start,
            stop=start + WINDOW_COST,
            lead_start=lead_start,
            last=last,
            slices=tuple(self.slices),
            documents_before=self.documents_before,
            tokens_before=self.tokens_before,
        )


def cut_windows(slices: Iterable[DocSlice], lead_in: int) -> Iterator[Window]:
    """Yield each window as soon as its slices are known. It can see `lead_in` tokens before its own."""
    cutters: dict[Stream, _Cutter] = defaultdict(_Cutter)
    for doc_slice in slices:
        if doc_slice.documents:
            cutter = cutters[doc_slice.stream]
            cutter.slices.append(doc_slice)
            cutter.cost += _cost(doc_slice.documents, doc_slice.tokens)
            while cutter.cost > (cutter.number + 1) * WINDOW_COST:
                yield cutter.cut(lead_in, last=False)
    for cutter in cutters.values():
        yield cutter.cut(lead_in, last=True)


class OpenDocuments:
    """Some documents of each of several slices, and on demand their tokens."""

    def __init__(self, settings: StoreSettings, chosen: Iterable[tuple[OpenSlice, slice]]) -> None:
        self._settings, loaded = settings, []
        self._spans: list[tuple[str, Array, Array]] = []
        for opened, which in chosen:
            loaded.append(opened.documents(which))
            self._spans.append((opened.doc_slice.entry, opened.starts(which), loaded[-1].lengths))
        self.documents = Documents.join(loaded)

    @cached_property
    def tokens(self) -> Array:
        return self._read("read_tokens", self._settings.dtype)

    @cached_property
    def mask(self) -> Array:
        """For conversations: 1 for each token to learn from."""
        return self._read("read_mask", "u1")

    def _read(self, method: Literal["read_tokens", "read_mask"], dtype: str) -> Array:
        out = np.empty(self.documents.offsets[-1], dtype)
        position = 0
        for key, starts, lengths in self._spans:
            if count := int(lengths.sum()):
                getattr(open_entry(self._settings, key), method)(out[position : position + count], starts, lengths)
                position += count
                # Scattered documents share their pages with those of other windows.
                if method == "read_tokens" and starts[-1] + lengths[-1] - starts[0] == count:
                    path = store.path_of(self._settings, key)
                    drop_page_cache(path, int(starts[0]) * out.itemsize, count * out.itemsize)
        return out


class OpenWindow(OpenDocuments):
    """A window's own documents, after those of its lead-in.

    Say five documents lie between the positions 0, 40, 90, 130, 210 and 250, and the window runs from 100 up to 200.
    It owns only the fourth, which starts there. With a lead-in from 80 it also loads the second and third, which end
    after that. Then `lead` is 2, and `tokens_before` counts the first one's tokens.
    """

    def __init__(self, settings: StoreSettings, window: Window, *, has_mask: bool) -> None:
        self.window, self.has_mask = window, has_mask
        self.lead = 0
        """How many of the first documents belong to earlier windows."""
        self.tokens_before = window.tokens_before
        """What the stream holds before `documents`."""
        super().__init__(settings, self._choose(settings))

    def _choose(self, settings: StoreSettings) -> Iterator[tuple[OpenSlice, slice]]:
        """One slice at a time, so that only one entry is open."""
        window, position = self.window, _cost(self.window.documents_before, self.window.tokens_before)
        for doc_slice in window.slices:
            opened = OpenSlice(settings, doc_slice)
            lengths = opened.lengths
            borders = position + offsets_of(_cost(1, lengths))
            starts, ends, position = borders[:-1], borders[1:], borders[-1]
            own, stop = np.searchsorted(starts, [window.start, window.stop]).tolist()
            first = int(np.searchsorted(ends, window.lead_start, "right")) if window.lead_start < window.start else own
            self.lead += own - first
            self.tokens_before += int(lengths[:first].sum())
            yield opened, slice(first, stop)
