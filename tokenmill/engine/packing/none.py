"""One row for each document, and one sequence for each of its units."""

import numpy as np

from tokenmill.engine.arrays import Array, Ragged, offsets_of
from tokenmill.engine.job import Job
from tokenmill.engine.order.windows import OpenWindow
from tokenmill.engine.packing import conversations
from tokenmill.engine.packing.rows import Kind, Rows, added_spans, fill_rows, make_spans, side_by_side


def plan(job: Job, window: OpenWindow) -> Rows:
    if job.recipe.chat:
        kept, lengths, dropped = conversations.admit(job, window)
        return Rows(window, fill_rows(window, conversations.spans_of(job, window, kept, lengths)), dropped)

    documents = window.documents
    # A column with no units still gets a span, which is empty and opens no sequence.
    counts = np.maximum(documents.units, 1)
    real = np.repeat(documents.units.ravel() > 0, counts.ravel())
    lengths = np.zeros(len(real), np.int64)
    lengths[real] = documents.unit_lengths
    document, column = np.divmod(np.repeat(np.arange(counts.size), counts.ravel()), counts.shape[1])
    spans = make_spans(np.cumsum(lengths) - lengths, lengths, document, segment=column, opens=real)
    if not job.recipe.split_sentences:
        return Rows(window, Ragged.from_lengths(spans, counts.sum(axis=1)))
    framed = _framed(job, window, spans, offsets_of(counts.ravel()))
    return Rows(window, Ragged(framed.values, framed.offsets[offsets_of(counts.sum(axis=1))]))


def _framed(job: Job, window: OpenWindow, sentences: Array, columns: Array) -> Ragged:
    """Each sentence with the special tokens around it. `columns` says where each column's sentences start."""
    recipe, tokenizer = job.recipe, job.tokenizer
    real = sentences["opens"].copy()
    first, last = np.zeros((2, len(sentences)), bool)
    first[columns[:-1]], last[columns[1:] - 1] = True, True
    prefix, suffix = tokenizer.prefix, tokenizer.suffix
    if tokenizer.cls in prefix and not (recipe.frame_sentences or recipe.bos):
        # Megatron's data sets for masked models add their own CLS and SEP to the sentences that they draw.
        prefix = suffix = ()
    begins, ends = (real, real) if recipe.frame_sentences else (real & first, real & last)

    needs_eos = real & last & recipe.eos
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
