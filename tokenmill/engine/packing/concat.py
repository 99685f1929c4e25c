"""Documents end to end, cut into rows. A window makes the rows that end in it."""

import numpy as np

from tokenmill.engine.core.arrays import Ragged
from tokenmill.engine.packing.rows import Rows, fill_rows, make_spans
from tokenmill.engine.packing.windows import OpenWindow
from tokenmill.engine.recipe.job import Job


def plan(job: Job, window: OpenWindow) -> Rows:
    length, offsets = job.recipe.seq_len, window.documents.offsets
    assert length
    start = offsets[window.lead] - (window.tokens_before + offsets[window.lead]) % length
    assert start >= 0, "the window's lead-in is shorter than the row that crosses its border"
    row_borders = np.arange(start, offsets[-1] + 1, length)
    if window.window.last and row_borders[-1] < offsets[-1]:
        row_borders = np.append(row_borders, offsets[-1])

    borders = np.union1d(row_borders, offsets[(offsets > start) & (offsets < row_borders[-1])])
    document = np.searchsorted(offsets, borders[:-1], side="right") - 1
    spans = make_spans(borders[:-1], np.diff(borders), document, opens=True)
    return Rows(window, fill_rows(window, Ragged(spans, np.searchsorted(borders, row_borders))))
