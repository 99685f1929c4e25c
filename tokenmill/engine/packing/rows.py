"""The plan that a packing makes: rows, each a list of spans of a window's tokens."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tokenmill.engine.arrays import Array, Ragged, gather, group_sums, offsets_of
from tokenmill.engine.ledger import Ledger
from tokenmill.engine.order.windows import OpenWindow


class Kind(IntEnum):
    TEXT = 0
    """Stored tokens of one document. A document with no tokens still needs a span, to count as written."""
    MARK = 1
    """A special token that the packing adds."""
    PAD = 2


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


def make_spans(start: Array, length: Any, document: Any, **others: Any) -> Array:
    spans = np.zeros(len(start), SPAN)
    for name, values in {"start": start, "length": length, "document": document, **others}.items():
        spans[name] = values
    return spans


@dataclass
class Rows:
    window: OpenWindow
    spans: Ragged
    """SPAN records, row by row."""
    dropped: Ledger = field(default_factory=Ledger)
    """Whatever of the window the rows leave out."""

    def __len__(self) -> int:
        return len(self.spans)

    @cached_property
    def lengths(self) -> Array:
        """Each row's tokens, padding included."""
        return group_sums(self.spans.values["length"], self.spans.offsets)

    def part(self, start: int, stop: int) -> "Rows":
        offsets = self.spans.offsets[start : stop + 1]
        return Rows(self.window, Ragged(self.spans.values[offsets[0] : offsets[-1]], offsets - offsets[0]))

    def in_pieces(self, tokens: int = 1 << 19) -> Iterator["Rows"]:
        """Consecutive rows, few enough at a time to stay in the processor's cache."""
        starts = offsets_of(self.lengths + 1)[:-1] // tokens
        for start, stop in pairwise([*np.flatnonzero(np.diff(starts, prepend=-1)).tolist(), len(self)]):
            yield self.part(start, stop)

    def tokens(self, dtype: DTypeLike, where: Array | slice = slice(None)) -> Array:
        """The ids of all spans, or of those that `where` picks, end to end."""
        spans = self.spans.values[where]
        return gather(self.window.tokens, spans["start"], spans["length"], dtype)

    def tally(self) -> Ledger:
        """What writing these rows adds to the ledger. Counted from the spans, so a faulty plan unbalances it."""
        spans, documents = self.spans.values, self.window.documents
        sources, kinds, lengths = documents.sources[spans["document"]], spans["kind"], spans["length"]
        ledger = Ledger()
        for name, where in {
            "written": kinds != Kind.PAD,
            "added": kinds == Kind.MARK,
            "padding": kinds == Kind.PAD,
        }.items():
            ledger.add_each(f"tokens.{name}", sources[where], lengths[where])
        begun = np.zeros(len(documents), bool)
        begun[spans["document"][(kinds == Kind.TEXT) & (spans["start"] == documents.offsets[spans["document"]])]] = True
        ledger.add_each("documents.written", documents.sources[begun])
        return ledger
