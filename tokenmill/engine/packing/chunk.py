"""Each document cut on its own, with one row for each piece."""

import numpy as np

from tokenmill.engine.core.arrays import Array, Ragged, ranges
from tokenmill.engine.core.documents import Documents
from tokenmill.engine.packing.rows import Rows, fill_rows, make_spans
from tokenmill.engine.packing.windows import OpenWindow
from tokenmill.engine.recipe.job import Job


def plan(job: Job, window: OpenWindow) -> Rows:
    assert job.recipe.seq_len
    spans = cut(window.documents, job.recipe.seq_len)
    return Rows(window, fill_rows(window, Ragged(spans, np.arange(len(spans) + 1))))


def cut(documents: Documents, length: int) -> Array:
    """A span for each full piece of a document, and one for what is left."""
    counts = -(-documents.lengths // length)
    document = np.repeat(np.arange(len(documents)), counts)
    starts = documents.offsets[document] + length * ranges(np.zeros_like(counts), counts)
    return make_spans(starts, np.minimum(documents.offsets[document + 1] - starts, length), document, opens=True)
