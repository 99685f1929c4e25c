"""Best-fit decreasing: longest first, each span goes to the fullest row with room for it."""

import numpy as np

from tokenmill.engine.core.arrays import Array, Ragged, kernel, offsets_of, ranges
from tokenmill.engine.core.documents import scramble
from tokenmill.engine.packing.base import ChatPacking
from tokenmill.engine.packing.rows import Rows, cut_documents, row_sums
from tokenmill.engine.packing.windows import OpenWindow


class BestFit(ChatPacking, frozen=True):
    needs_seq_len = shares_rows = lists_documents = True

    def plan(self, window: OpenWindow) -> Rows:
        if not self.chat:
            spans = cut_documents(window.documents, self.row_length)
            order, borders = _arrange(spans["length"].astype(np.int64), self.row_length)
            return Rows(window, self.fill(Ragged(spans.take(order), borders)))
        whole, dropped = self.conversations(window)
        order, borders = _arrange(row_sums(whole, "length"), self.row_length)
        counts = whole.lengths[order]
        spans = whole.values.take(ranges(whole.offsets[order], counts))
        return Rows(window, self.fill(Ragged(spans, offsets_of(counts)[borders])), dropped)


def _arrange(sizes: Array, capacity: int) -> tuple[Array, Array]:
    """The spans in their new order, and where each row starts among them.

    A row stands where its longest span stood, so a trainer does not meet the rows sorted by length.
    """
    # Among equals, early spans would open the rows and late ones fill them, so ties go by a fixed shuffle.
    ties = (scramble(np.arange(len(sizes), dtype=np.uint64)) >> np.uint64(32)).astype(np.int64)
    openers = _fit(sizes, np.argsort(ties - (sizes << 32), kind="stable"), capacity)
    counts = np.bincount(openers)
    return np.argsort(openers, kind="stable"), offsets_of(counts[counts > 0])


@kernel
def _fit(sizes: Array, longest_first: Array, capacity: int) -> Array:
    """For each span, the span that opened its row.

    Rows with room for the current size lie on a stack, the fullest on top. The others wait in a list for their
    exact room, until the sizes come down to it. So the time is linear.
    """
    openers, room, below = np.empty_like(sizes), np.empty_like(sizes), np.empty_like(sizes)
    waiting = np.full(capacity + 1, -1)
    top, level = -1, capacity
    for span in longest_first:
        while level > sizes[span]:
            level -= 1
            while waiting[level] >= 0:
                row = waiting[level]
                waiting[level] = below[row]
                below[row] = top
                top = row
        if top < 0:
            top = span
            room[top], below[top] = capacity, -1
        row = top
        openers[span] = row
        room[row] -= level
        if room[row] < level:
            top = below[row]
            below[row] = waiting[room[row]]
            waiting[room[row]] = row
    return openers


PACKING = BestFit
