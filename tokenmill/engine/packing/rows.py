"""The plan that a packing makes: rows, each a list of spans of a window's tokens."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tokenmill.engine.core.arrays import Array, Ragged, gather, literal, offsets_of, ranges
from tokenmill.engine.core.documents import Documents
from tokenmill.engine.core.ledger import Ledger
from tokenmill.engine.packing.windows import OpenWindow


class Kind(IntEnum):
    TEXT = 0
    """Stored tokens of one document. A document with no tokens still needs a span, to count as written."""
    MARK = 1
    """A special token that the packing adds."""
    PAD = 2


_ENTRIES = {Kind.TEXT: ["tokens.written"], Kind.MARK: ["tokens.written", "tokens.added"], Kind.PAD: ["tokens.padding"]}

SPAN = np.dtype(
    [
        ("start", "<i8"),  # among the window's tokens; for MARK and PAD, `arrays.literal(id)`
        ("length", "<i4"),
        ("document", "<i4"),  # among the window's documents; for MARK and PAD, a document in the same row
        ("kind", "u1"),
        ("segment", "u1"),  # the column, or BERT's segment
        ("opens", "?"),  # whether a sequence starts here
    ]
)
RAW_SPAN = np.dtype((np.void, SPAN.itemsize))
"""Raw bytes are moved many times faster than records, which NumPy copies field by field."""


def make_spans(start: Array, length: Any, document: Any, **others: Any) -> Array:
    spans = np.zeros(len(start), SPAN)
    for name, values in {"start": start, "length": length, "document": document, **others}.items():
        spans[name] = values
    return spans


def added_spans(kind: Kind, token: int | None, length: Any, document: Array, **others: Any) -> Array:
    """Spans that repeat one id, which may be None only if they are all empty."""
    return make_spans(np.full(len(document), literal(token or 0)), length, document, kind=kind, **others)


def cut_documents(documents: Documents, length: int) -> Array:
    """A span for each `length` tokens of a document, and one for what is left."""
    counts = -(-documents.lengths // length)
    document = np.repeat(np.arange(len(documents)), counts)
    starts = documents.offsets[document] + length * ranges(np.zeros_like(counts), counts)
    return make_spans(starts, np.minimum(documents.offsets[document + 1] - starts, length), document, opens=True)


def side_by_side(*columns: Array) -> Ragged:
    """For each index, the columns' spans in order. Empty ones are left out, except in the first column of text."""
    kept = [column["length"] > 0 for column in columns]
    for mask, column in zip(kept, columns, strict=True):
        # That span is what counts a document as written, even if it is empty.
        if len(column) and column["kind"][0] == Kind.TEXT:
            mask[:] = True
            break
    offsets = offsets_of(np.sum(kept, axis=0, dtype=np.int32))
    out, positions = np.empty(offsets[-1], RAW_SPAN), offsets[:-1].copy()
    for mask, column in zip(kept, columns, strict=True):
        out[positions[mask]] = column.view(RAW_SPAN)[mask]
        positions += mask
    return Ragged(out.view(SPAN), offsets)


def row_sums(spans: Ragged, name: str) -> Array:
    """A field's total in each row, all of which have spans."""
    return np.add.reduceat(spans.values[name], spans.offsets[:-1], dtype=np.int32).astype(np.int64)


@dataclass
class Rows:
    window: OpenWindow
    spans: Ragged
    """SPAN records, row by row."""
    dropped: Ledger = field(default_factory=Ledger)
    """Whatever of the window the rows leave out."""
    batches: Array | None = None
    """Where rows are batched: each row's batch, counted from the window's first. A batch is never taken apart."""

    def __len__(self) -> int:
        return len(self.spans)

    @cached_property
    def lengths(self) -> Array:
        """Each row's tokens, padding included."""
        return row_sums(self.spans, "length")

    def sliced(self, start: int, stop: int) -> "Rows":
        batches = None if self.batches is None else self.batches[start:stop]
        return Rows(self.window, self.spans.sliced(start, stop), batches=batches)

    def only(self, where: Array) -> "Rows":
        """The same rows with just the spans that `where` picks."""
        return Rows(self.window, Ragged(self.spans.values.compress(where), offsets_of(where)[self.spans.offsets]))

    def in_chunks(self, tokens: int = 1 << 19) -> Iterator["Rows"]:
        """Consecutive rows, few enough at a time to stay in the processor's cache."""
        starts = offsets_of(self.lengths + 1)[:-1] // tokens
        firsts = np.flatnonzero(np.diff(starts, prepend=-1))
        if self.batches is not None:
            firsts = np.unique(np.searchsorted(self.batches, self.batches[firsts]))
        for start, stop in pairwise([*firsts.tolist(), len(self)]):
            yield self.sliced(start, stop)

    def tokens(self, dtype: DTypeLike, where: Array | slice = slice(None)) -> Array:
        """The ids of all spans, or of those that `where` picks, end to end."""
        spans = self.spans.values
        return gather(self.window.tokens, spans["start"][where], spans["length"][where], dtype)

    def flags(self, otherwise: Array, stored: Array | None = None) -> Array:
        """A uint8 for each token: that of its span in `otherwise`, or for text its entry in `stored`, if given."""
        spans = self.spans.values
        starts = literal(otherwise.astype(np.int64))
        if stored is None:
            return gather(np.empty(0, np.uint8), starts, spans["length"])
        return gather(stored, np.where(spans["kind"] == Kind.TEXT, spans["start"], starts), spans["length"])

    def sequences(self, where: Array | bool = True) -> Ragged:
        """Row by row, the length of each sequence, counting only the spans that `where` picks."""
        spans = self.spans.values
        opens = spans["opens"] & where
        lengths = np.diff(offsets_of(spans["length"] * where)[np.append(opens, True)])
        return Ragged(lengths, offsets_of(opens)[self.spans.offsets])

    def loss_mask(self) -> Array:
        """For conversations: 1 for each token to learn from."""
        return self.flags(np.zeros(len(self.spans.values), bool), self.window.mask)

    def tally(self) -> Ledger:
        """What writing these rows adds to the ledger. Counted from the spans, so a faulty plan unbalances it."""
        spans, documents = self.spans.values, self.window.documents
        sources, kinds, lengths = documents.sources[spans["document"]], spans["kind"], spans["length"]
        ledger = Ledger()
        keys = sources.astype(np.int64) * len(Kind) + kinds
        for key, count in enumerate(np.bincount(keys, lengths).tolist()):
            source, kind = divmod(key, len(Kind))
            ledger.add(source, dict.fromkeys(_ENTRIES[Kind(kind)], count))
        if self.window.has_mask:
            trained = np.add.reduceat(self.loss_mask(), offsets_of(lengths)[:-1][lengths > 0], dtype=np.int32)
            ledger.add_each("tokens.trained", sources[lengths > 0], trained)
        begun = np.zeros(len(documents), bool)
        begun[spans["document"][(kinds == Kind.TEXT) & (spans["start"] == documents.offsets[spans["document"]])]] = True
        ledger.add_each("documents.written", documents.sources[begun])
        return ledger
