"""Best-fit decreasing: longest first, each piece goes to the fullest row with room for it."""

import numpy as np

from tokenmill.engine.core.arrays import Array, Ragged, kernel, offsets_of
from tokenmill.engine.core.documents import scramble
from tokenmill.engine.packing import chunk, conversations
from tokenmill.engine.packing.rows import Rows, fill_rows
from tokenmill.engine.packing.windows import OpenWindow
from tokenmill.engine.recipe.job import Job


def plan(job: Job, window: OpenWindow) -> Rows:
    length = job.recipe.seq_len
    assert length
    if not job.recipe.chat:
        pieces = chunk.cut(window.documents, length)
        order, borders = _arrange(pieces["length"].astype(np.int64), length)
        return Rows(window, fill_rows(window, Ragged(pieces.take(order), borders)))
    kept, lengths, dropped = conversations.admit(job, window)
    order, borders = _arrange(conversations.room_for(job, lengths), length)
    spans = conversations.spans_of(job, window, kept[order], lengths[order])
    return Rows(window, fill_rows(window, Ragged(spans.values, spans.offsets[borders])), dropped)


def _arrange(sizes: Array, capacity: int) -> tuple[Array, Array]:
    """The pieces in their new order, and where each row starts among them.

    A row stands where its longest piece stood, so a trainer does not meet the rows sorted by length.
    """
    # Among equals, early pieces would open the rows and late ones fill them, so ties go by a fixed shuffle.
    ties = (scramble(np.arange(len(sizes), dtype=np.uint64)) >> np.uint64(32)).astype(np.int64)
    openers = _fit(sizes, np.argsort(ties - (sizes << 32), kind="stable"), capacity)
    counts = np.bincount(openers)
    return np.argsort(openers, kind="stable"), offsets_of(counts[counts > 0])


@kernel
def _fit(sizes: Array, longest_first: Array, capacity: int) -> Array:
    """For each piece, the piece that opened its row.

    Rows with room for the current size lie on a stack, the fullest on top. The others wait in a list for their
    exact room, until the sizes come down to it. So the time is linear.
    """
    openers, room, below = np.empty_like(sizes), np.empty_like(sizes), np.empty_like(sizes)
    waiting = np.full(capacity + 1, -1)
    top, level = -1, capacity
    for piece in longest_first:
        while level > sizes[piece]:
            level -= 1
            while waiting[level] >= 0:
                row = waiting[level]
                waiting[level] = below[row]
                below[row] = top
                top = row
        if top < 0:
            top = piece
            room[top], below[top] = capacity, -1
        row = top
        openers[piece] = row
        room[row] -= level
        if room[row] < level:
            top = below[row]
            below[row] = waiting[room[row]]
            waiting[room[row]] = row
    return openers
