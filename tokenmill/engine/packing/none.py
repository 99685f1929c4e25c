"""One row for each document, and one sequence for each of its units."""

from collections.abc import Iterator

import numpy as np

from tokenmill.engine.core.arrays import Array, Ragged, offsets_of
from tokenmill.engine.core.documents import Documents
from tokenmill.engine.packing.base import ChatPacking
from tokenmill.engine.packing.rows import RAW_SPAN, SPAN, Kind, Rows, added_spans, make_spans, side_by_side
from tokenmill.engine.packing.windows import OpenWindow

# A window may hold millions of short sentences, too many for whole arrays of intermediate results.
_SPANS_PER_CHUNK = 1 << 15


class NoPacking(ChatPacking, frozen=True):
    split_sentences: bool
    frame_sentences: bool
    bos: bool | None
    eos: bool
    eos_token: str | None
    parses_controls: bool

    def plan(self, window: OpenWindow) -> Rows:
        """Each unit becomes a span, and so does a column without any.

        Say two documents of two columns have [[2, 1], [0, 1]] units. That makes five spans, of the documents
        0 0 0 1 1 and the columns 0 0 1 0 1, and the fourth is empty. The rows start at the spans 0 and 3.
        """
        if self.chat:
            conversations, dropped = self.conversations(window)
            return Rows(window, self.fill(conversations), dropped)

        documents, tokenizer = window.documents, self.tokenizers[0]
        max_marks = len(tokenizer.prefix) + len(tokenizer.suffix) + 1 if self.split_sentences else 0
        out, filled = np.empty(int(np.maximum(documents.units, 1).sum()) * (1 + max_marks), SPAN), 0
        for spans, first, last in _unit_spans(documents):
            if self.split_sentences:
                spans = self._framed(window, spans, first, last)
            out.view(RAW_SPAN)[filled : filled + len(spans)] = spans.view(RAW_SPAN)
            filled += len(spans)
        row_starts = np.searchsorted(out["document"][:filled], np.arange(len(documents) + 1, dtype=np.int32))
        return Rows(window, Ragged(out[:filled], row_starts))

    def _framed(self, window: OpenWindow, sentences: Array, first: Array, last: Array) -> Array:
        """The sentences with the special tokens around them."""
        tokenizer, real = self.tokenizers[0], sentences["opens"].copy()
        prefix, suffix, add_eos = tokenizer.prefix, tokenizer.suffix, self.eos
        if tokenizer.cls in prefix and not (self.frame_sentences or self.bos):
            # Megatron's data sets for masked models add their own CLS and SEP to the sentences that they draw.
            prefix = suffix = ()
            add_eos &= tokenizer.eos != tokenizer.sep or self.eos_token is not None
        begins, ends = (real, real) if self.frame_sentences else (real & first, real & last)

        needs_eos = real & last & add_eos
        if suffix:
            needs_eos &= suffix[-1] != tokenizer.eos
        elif self.parses_controls:
            needs_eos[real] &= window.tokens[(sentences["start"] + sentences["length"])[real] - 1] != tokenizer.eos

        def marks(token: int | None, where: Array, **others: bool) -> Array:
            return added_spans(Kind.MARK, token, where, sentences["document"], segment=sentences["segment"], **others)

        if prefix:
            sentences["opens"] &= ~begins
        return side_by_side(
            *(marks(token, begins, opens=not index) for index, token in enumerate(prefix)),
            sentences,
            *(marks(token, ends) for token in suffix),
            marks(tokenizer.eos, needs_eos),
        ).values


def _unit_spans(documents: Documents) -> Iterator[tuple[Array, Array, Array]]:
    """Some at a time: the spans, and whether each is the first and the last of its text. An empty one opens nothing."""
    units, columns = documents.units.ravel(), documents.units.shape[1]
    first_units, first_spans = offsets_of(units), offsets_of(np.maximum(units, 1))
    for start in range(0, first_spans[-1], _SPANS_PER_CHUNK):
        numbers = np.arange(start, min(start + _SPANS_PER_CHUNK, first_spans[-1]))
        text = np.searchsorted(first_spans, numbers, side="right") - 1
        within, real = numbers - first_spans[text], units[text] > 0
        unit = first_units[text] + within
        starts, stops = documents.unit_offsets[unit], documents.unit_offsets[unit + real]
        spans = make_spans(starts, stops - starts, text // columns, segment=text % columns, opens=real)
        yield spans, within == 0, within + 1 == units[text]


PACKING = NoPacking
