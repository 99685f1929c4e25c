"""Joins the word table to the two ways of encoding a new word."""

import numpy as np

from tokenmill.engine.core.arrays import Array, Ragged
from tokenmill.engine.tokenizers.compiled import loop, padded
from tokenmill.engine.tokenizers.engines.memo.native import native_for
from tokenmill.engine.tokenizers.engines.memo.table import WordTable, with_values
from tokenmill.engine.tokenizers.parts import encode_on_reference
from tokenmill.engine.tokenizers.references import Reference
from tokenmill.engine.tokenizers.seams import Seams

# Twice the most by which single precision can move two rival sums, per addition and unit of their size.
_ROUNDING = 2.0**-22


@loop
def _too_close(numbers: Array, offsets: Array, leads: Array) -> Array:
    """The texts with a word whose best split leads by less than the rounding of the text's score so far."""
    close = np.zeros(len(offsets) - 1, np.bool_)
    for text in range(len(close)):
        score = 1.0
        for index in range(offsets[text], offsets[text + 1]):
            score += leads[numbers[index], 0]
            close[text] |= leads[numbers[index], 1] <= score * _ROUNDING
    return close


class Memo:
    def __init__(self, reference: Reference, seams: Seams) -> None:
        self._reference, self._table, self._native = reference, WordTable(seams), native_for(reference)
        # Where only words have seams, a word's ids hold only if rounding cannot overturn them.
        self._leads = np.empty((0, 2), np.float32) if reference.seams is None else None

    def encode(self, texts: list[bytes]) -> Ragged:
        data = padded(texts)
        numbers, new_words = self._table.look_up(data, len(texts))
        if len(new_words):
            self._learn(data, new_words)
        ids = self._table.expand(numbers)
        if self._leads is None:
            return ids
        close = np.flatnonzero(_too_close(numbers.values, numbers.offsets, self._leads))
        return ids.replaced(close, encode_on_reference(self._reference, [texts[index] for index in close.tolist()]))

    def _learn(self, data: Array, words: Array) -> None:
        leads = np.zeros((len(words), 2), np.float32)
        if self._native is None:
            foreign, ids = np.arange(len(words)), Ragged.from_lists([()] * len(words))
        else:
            spelled = self._native.speller.spell(data, words)
            values, offsets, *rest = self._native.model(spelled.parts.values, spelled.parts.offsets)
            foreign, ids = np.flatnonzero(spelled.foreign), Ragged(values, offsets[spelled.offsets])
            if self._leads is not None:
                leads[:, 1] = np.inf
                leads[np.diff(spelled.offsets) > 0] = rest[0]
        if self._leads is None:
            view = data.data
            texts = [bytes(view[start:end]) for start, end in words[foreign].tolist()]
            ids = ids.replaced(foreign, encode_on_reference(self._reference, texts))
        else:
            leads[foreign] = 0
            self._leads = with_values(self._leads, self._table.known, leads)
        self._table.learn(ids)
