"""Two-segment examples for masked models: CLS A SEP B SEP. What does not fit opens the document's next row."""

import numpy as np

from tokenmill.engine.core.arrays import Array, kernel
from tokenmill.engine.core.documents import Documents, as_fractions, seeded_draws
from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.packing.rows import Kind, Rows, added_spans, fill_rows, make_spans, side_by_side
from tokenmill.engine.packing.windows import OpenWindow
from tokenmill.engine.recipe.job import Job

_SHORTEST_TARGET = 21
_SHORTEST_SECOND_SEGMENT = 11
_SHORT_DRAW, _LENGTH_DRAW, _COIN_DRAW = 0xBE270, 0xBE271, 0xBE272


def check(job: Job) -> None:
    if None in _markers(job):
        raise TokenmillError(
            f"--pack bert needs CLS and SEP, or BOS and EOS, which the tokenizer {job.tokenizer.name} does not name. "
            "Use a masked model's tokenizer, or --pack concat."
        )


def _markers(job: Job) -> tuple[int | None, int | None]:
    tokenizer = job.tokenizer
    return (
        tokenizer.bos if tokenizer.cls is None else tokenizer.cls,
        tokenizer.eos if tokenizer.sep is None else tokenizer.sep,
    )


def plan(job: Job, window: OpenWindow) -> Rows:
    recipe, documents = job.recipe, window.documents
    targets = _targets(job, documents)
    rooms = targets - 3 - recipe.double_sep
    halved = seeded_draws(documents.hashes, recipe.seed, _COIN_DRAW) >> np.uint64(63) == 1

    counts = -(-documents.lengths // rooms)
    document = np.repeat(np.arange(len(documents)), counts)
    starts, first, second = np.empty((3, len(document)), np.int64)
    limits = np.where(halved, rooms // 2, targets)
    _divide(documents.unit_offsets, documents.first_units, rooms, limits, starts, first, second)

    cls, sep = _markers(job)
    has_second, later = second > 0, int(not recipe.constant_segment_ids)
    spans = side_by_side(
        added_spans(Kind.MARK, cls, 1, document, opens=True),
        make_spans(starts, first, document),
        added_spans(Kind.MARK, sep, 1, document),
        added_spans(Kind.MARK, sep, has_second & recipe.double_sep, document, segment=later),
        make_spans(starts + first, second, document, segment=later),
        added_spans(Kind.MARK, sep, has_second, document, segment=later),
    )
    return Rows(window, fill_rows(window, spans))


def _targets(job: Job, documents: Documents) -> Array:
    """The length of each document's rows."""
    recipe, longest = job.recipe, job.recipe.seq_len
    assert longest
    shortest = min(_SHORTEST_TARGET, longest)
    chances = as_fractions(seeded_draws(documents.hashes, recipe.seed, _SHORT_DRAW))
    drawn = seeded_draws(documents.hashes, recipe.seed, _LENGTH_DRAW) % np.uint64(longest - shortest + 1)
    return np.where(chances < recipe.short_rows, shortest + drawn.astype(np.int64), longest)


@kernel
def _divide(
    borders: Array, first_sentences: Array, rooms: Array, limits: Array, starts: Array, first: Array, second: Array
) -> None:
    """Fill in each row's start and segment lengths. A takes one sentence, and more while it stays below its limit."""
    row = 0
    for document in range(len(rooms)):
        sentence, last = first_sentences[document], first_sentences[document + 1]
        for start in range(borders[sentence], borders[last], rooms[document]):
            stop = min(start + rooms[document], borders[last])
            while borders[sentence] <= start:
                sentence += 1
            while borders[sentence] < stop and borders[sentence + 1] - start < limits[document]:
                sentence += 1
            middle = borders[sentence] if stop - borders[sentence] >= _SHORTEST_SECOND_SEGMENT else stop
            starts[row], first[row], second[row] = start, middle - start, stop - middle
            row += 1
