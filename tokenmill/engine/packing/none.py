"""One row for each document, and one sequence for each of its units."""

import numpy as np

from tokenmill.engine.arrays import Ragged
from tokenmill.engine.job import Job
from tokenmill.engine.order.windows import OpenWindow
from tokenmill.engine.packing.rows import Rows, make_spans


def plan(job: Job, window: OpenWindow) -> Rows:
    documents = window.documents
    # A column with no units still gets a span, which is empty and opens no sequence.
    counts = np.maximum(documents.units, 1)
    real = np.repeat(documents.units.ravel() > 0, counts.ravel())
    lengths = np.zeros(len(real), np.int64)
    lengths[real] = documents.unit_lengths
    document, column = np.divmod(np.repeat(np.arange(counts.size), counts.ravel()), counts.shape[1])
    spans = make_spans(np.cumsum(lengths) - lengths, lengths, document, segment=column, opens=real)
    return Rows(window, Ragged.from_lengths(spans, counts.sum(axis=1)))
