"""One row for each document, and one sequence for each of its units."""

import numpy as np

from tokenmill.engine.core.arrays import Array, Ragged, offsets_of
from tokenmill.engine.packing import conversations
from tokenmill.engine.packing.rows import SPAN, Kind, Rows, added_spans, fill_rows, make_spans, side_by_side
from tokenmill.engine.packing.windows import OpenWindow
from tokenmill.engine.recipe.job import Job

# A window may hold millions of short sentences, too many for whole arrays of intermediate results.
_SPANS_PER_CHUNK = 1 << 15


def plan(job: Job, window: OpenWindow) -> Rows:
    if job.recipe.chat:
        kept, lengths, dropped = conversations.admit(job, window)
        return Rows(window, fill_rows(window, conversations.spans_of(job, window, kept, lengths)), dropped)

    documents, tokenizer = window.documents, job.tokenizer
    units, columns = documents.units.ravel(), documents.units.shape[1]
    first_units = offsets_of(units)
    # A column with no units still gets a span, which is empty and opens no sequence.
    first_spans = offsets_of(np.maximum(units, 1))
    row_starts, count = first_spans[::columns], int(first_spans[-1])
    most_marks = job.recipe.split_sentences * (len(tokenizer.prefix) + len(tokenizer.suffix) + 1)
    out, offsets, filled = np.empty(count * (1 + most_marks), SPAN), row_starts.copy(), 0

    for start in range(0, count, _SPANS_PER_CHUNK):
        numbers = np.arange(start, min(start + _SPANS_PER_CHUNK, count))
        cell = np.searchsorted(first_spans, numbers, side="right") - 1
        within, real = numbers - first_spans[cell], units[cell] > 0
        starts, stops = (documents.unit_offsets[first_units[cell] + within + step] for step in (0, real))
        spans = make_spans(starts, stops - starts, cell // columns, segment=cell % columns, opens=real)
        if job.recipe.split_sentences:
            framed = _framed(job, window, spans, within == 0, within + 1 == units[cell])
            rows = slice(*np.searchsorted(row_starts, [start, numbers[-1] + 1]))
            offsets[rows], spans = filled + framed.offsets[row_starts[rows] - start], framed.values
        out.view(np.uint8)[filled * SPAN.itemsize :][: spans.nbytes] = spans.view(np.uint8)
        filled += len(spans)
    offsets[-1] = filled
    return Rows(window, Ragged(out[:filled], offsets))


def _framed(job: Job, window: OpenWindow, sentences: Array, first: Array, last: Array) -> Ragged:
    """Each sentence with the special tokens around it. `first` and `last` mark those that open and close a text."""
    recipe, tokenizer = job.recipe, job.tokenizer
    real = sentences["opens"].copy()
    prefix, suffix, add_eos = tokenizer.prefix, tokenizer.suffix, recipe.eos
    if tokenizer.cls in prefix and not (recipe.frame_sentences or recipe.bos):
        # Megatron's data sets for masked models add their own CLS and SEP to the sentences that they draw.
        prefix = suffix = ()
        add_eos &= tokenizer.eos != tokenizer.sep or recipe.eos_token is not None
    begins, ends = (real, real) if recipe.frame_sentences else (real & first, real & last)

    needs_eos = real & last & add_eos
    if suffix:
        needs_eos &= suffix[-1] != tokenizer.eos
    elif recipe.special_tokens == "parse":
        needs_eos[real] &= window.tokens[(sentences["start"] + sentences["length"])[real] - 1] != tokenizer.eos

    def marks(token: int | None, where: Array, opens: bool = False) -> Array:
        return added_spans(Kind.MARK, token, where, sentences["document"], segment=sentences["segment"], opens=opens)

    if prefix:
        sentences["opens"] &= ~begins
    return side_by_side(
        *(marks(token, begins, opens=not index) for index, token in enumerate(prefix)),
        sentences,
        *(marks(token, ends) for token in suffix),
        marks(tokenizer.eos, needs_eos),
    )
