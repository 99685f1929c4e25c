"""Each document cut on its own, with one row for each span."""

import numpy as np

from tokenmill.engine.core.arrays import Ragged
from tokenmill.engine.packing.base import Packing
from tokenmill.engine.packing.rows import Rows, cut_documents
from tokenmill.engine.packing.windows import OpenWindow


class Chunk(Packing, frozen=True):
    needs_seq_len = cuts_apart = True

    def plan(self, window: OpenWindow) -> Rows:
        spans = cut_documents(window.documents, self.row_length)
        return Rows(window, self.fill(Ragged(spans, np.arange(len(spans) + 1))))


PACKING = Chunk
