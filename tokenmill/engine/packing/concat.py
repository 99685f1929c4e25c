"""Documents end to end, cut into rows. A window makes the rows that end in it."""

import numpy as np

from tokenmill.engine.core.arrays import Ragged
from tokenmill.engine.packing.base import Packing
from tokenmill.engine.packing.rows import Rows, make_spans
from tokenmill.engine.packing.windows import OpenWindow


class Concat(Packing, frozen=True):
    needs_seq_len = shares_rows = continuous = True

    def plan(self, window: OpenWindow) -> Rows:
        length, offsets = self.row_length, window.documents.offsets
        start = offsets[window.lead] - (window.tokens_before + offsets[window.lead]) % length
        assert start >= 0, "the window's lead-in is shorter than the row that crosses its border"
        row_borders = np.arange(start, offsets[-1] + 1, length)
        if window.window.last and row_borders[-1] < offsets[-1]:
            row_borders = np.append(row_borders, offsets[-1])

        borders = np.union1d(row_borders, offsets[(offsets > start) & (offsets < row_borders[-1])])
        document = np.searchsorted(offsets, borders[:-1], side="right") - 1
        spans = make_spans(borders[:-1], np.diff(borders), document, opens=True)
        return Rows(window, self.fill(Ragged(spans, np.searchsorted(borders, row_borders))))


PACKING = Concat
