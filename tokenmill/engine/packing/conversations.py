"""What the packings that take conversations share: a conversation stays whole, or is dropped or truncated."""

import numpy as np

from tokenmill.engine.core.arrays import Array, Ragged, gather
from tokenmill.engine.core.ledger import Ledger
from tokenmill.engine.packing.rows import Kind, added_spans, make_spans, side_by_side
from tokenmill.engine.packing.windows import OpenWindow
from tokenmill.engine.recipe.job import Job


def admit(job: Job, window: OpenWindow) -> tuple[Array, Array, Ledger]:
    """The conversations that go into rows, how many tokens of each, and the ledger of the rest."""
    documents, limit = window.documents, job.recipe.seq_len
    lengths, sources, dropped = documents.lengths, documents.sources, Ledger()
    if not limit:
        return np.arange(len(documents)), lengths, dropped

    overlong = lengths > limit
    left_out = overlong.copy()
    if job.recipe.overlong == "drop":
        dropped.drop("longer_than_row", sources[left_out], lengths[left_out])
    elif overlong.any():
        # Nothing comes before the first token, so it is never learned.
        starts = documents.offsets[:-1][overlong] + 1
        heads = gather(window.mask, starts, np.full(len(starts), limit - 1))
        left_out[overlong] = ~heads.reshape(len(starts), limit - 1).any(axis=1)
        dropped.drop("nothing_to_learn", sources[left_out], lengths[left_out])
        cut = overlong & ~left_out
        dropped.add_each("documents.truncated", sources[cut])
        dropped.add_each("tokens.dropped.truncated", sources[cut], lengths[cut] - limit)
    return np.flatnonzero(~left_out), np.minimum(lengths[~left_out], limit), dropped


def room_for(job: Job, lengths: Array) -> Array:
    """What conversations take up in a row."""
    return lengths + -lengths % job.recipe.pad_to_multiple


def spans_of(job: Job, window: OpenWindow, kept: Array, lengths: Array) -> Ragged:
    """Each conversation with its own padding."""
    return side_by_side(
        make_spans(window.documents.offsets[kept], lengths, kept, opens=True),
        added_spans(Kind.PAD, job.tokenizer.pad, room_for(job, lengths) - lengths, kept),
    )
