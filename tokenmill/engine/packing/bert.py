"""Two-segment examples for masked models: CLS A SEP B SEP. What does not fit opens the document's next row."""

import numpy as np

from tokenmill.engine.core.arrays import Array, kernel
from tokenmill.engine.core.documents import Documents, as_fractions, seeded_draws
from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.packing.base import Packing
from tokenmill.engine.packing.rows import Kind, Rows, added_spans, make_spans, side_by_side
from tokenmill.engine.packing.windows import OpenWindow
from tokenmill.engine.recipe.job import Job
from tokenmill.engine.recipe.output import OutputOptions
from tokenmill.engine.recipe.specs import packings_that

_SHORTEST_TARGET = 21
_SHORTEST_SECOND_SEGMENT = 11
_SHORT_DRAW, _LENGTH_DRAW, _COIN_DRAW = 0xBE270, 0xBE271, 0xBE272


class Bert(Packing, frozen=True):
    double_sep: bool
    constant_segment_ids: bool
    short_rows: float
    seed: int

    options = ("double_sep", "constant_segment_ids", "short_rows", "sentence_spaces", "splitter", "train_punkt")
    needs_seq_len = cuts_apart = two_segments = by_sentence = True

    @staticmethod
    def min_seq_len(options: OutputOptions) -> int:
        return 5 if options.double_sep else 4

    def check(self, job: Job) -> None:
        if None in self._markers():
            raise TokenmillError(
                f"--pack bert needs CLS and SEP, or BOS and EOS, which the tokenizer {job.tokenizer.name} does not "
                f"name. Use a masked model's tokenizer, or --pack {packings_that(lambda other: other.continuous)}."
            )

    def _markers(self) -> tuple[int | None, int | None]:
        tokenizer = self.tokenizers[0]
        return (
            tokenizer.bos if tokenizer.cls is None else tokenizer.cls,
            tokenizer.eos if tokenizer.sep is None else tokenizer.sep,
        )

    def plan(self, window: OpenWindow) -> Rows:
        documents = window.documents
        targets = self._targets(documents)
        rooms = targets - (4 if self.double_sep else 3)
        halved = seeded_draws(documents.hashes, self.seed, _COIN_DRAW) >> np.uint64(63) == 1

        counts = -(-documents.lengths // rooms)
        document = np.repeat(np.arange(len(documents)), counts)
        starts, first, second = np.empty((3, len(document)), np.int64)
        limits = np.where(halved, rooms // 2, targets)
        _divide(documents.unit_offsets, documents.first_units, rooms, limits, starts, first, second)

        cls, sep = self._markers()
        has_second, later = second > 0, int(not self.constant_segment_ids)
        spans = side_by_side(
            added_spans(Kind.MARK, cls, 1, document, opens=True),
            make_spans(starts, first, document),
            added_spans(Kind.MARK, sep, 1, document),
            added_spans(Kind.MARK, sep, has_second & self.double_sep, document, segment=later),
            make_spans(starts + first, second, document, segment=later),
            added_spans(Kind.MARK, sep, has_second, document, segment=later),
        )
        return Rows(window, self.fill(spans))

    def _targets(self, documents: Documents) -> Array:
        """The length of each document's rows."""
        shortest, longest = min(_SHORTEST_TARGET, self.row_length), self.row_length
        chances = as_fractions(seeded_draws(documents.hashes, self.seed, _SHORT_DRAW))
        drawn = seeded_draws(documents.hashes, self.seed, _LENGTH_DRAW) % np.uint64(longest - shortest + 1)
        return np.where(chances < self.short_rows, shortest + drawn.astype(np.int64), longest)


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


PACKING = Bert
