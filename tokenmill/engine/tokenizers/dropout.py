"""BPE dropout."""

from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from tokenmill.engine.core.arrays import Array, Ragged, gather, offsets_of, ranges
from tokenmill.engine.tokenizers.loaded import keep_loaded, reference_in
from tokenmill.engine.tokenizers.models import Vocabulary
from tokenmill.engine.tokenizers.seams import SPACE_MARK


class Dropout:
    """Takes exact ids apart and merges them again, skipping merges at random, as SentencePiece's sampling does.

    The library's own generator cannot be seeded for each text, so its ids would depend on the batch.
    """

    def __init__(self, folder: Path, parse: bool) -> None:
        reference: Any = reference_in(folder, parse)
        self._vocabulary = vocabulary = Vocabulary.of(reference.proto)
        spellings = [b""] * (len(vocabulary.scores) + len(reference.parsed))
        for piece, token in vocabulary.ordinary.items():
            spellings[token] = piece.encode()
        self._spellings = Ragged.from_bytes(spellings)
        # Merging word by word bounds the memory, and changes nothing unless a piece spans words.
        apart = not any(SPACE_MARK in piece.lstrip(SPACE_MARK) for piece in vocabulary.ordinary)
        self._opens_word = np.array([apart and spelling.startswith(SPACE_MARK.encode()) for spelling in spellings])
        self._ends_in_space = np.array([spelling.endswith(SPACE_MARK.encode()) for spelling in spellings])

    def apply(self, ids: Ragged, texts: list[bytes], chance: float, seed: int, held_out: Array | None) -> Ragged:
        tokens = ids.values
        if not len(tokens):
            return ids
        sizes = self._spellings.lengths[tokens]
        if held_out is not None:
            sizes[np.repeat(held_out, ids.lengths)] = 0
        # Those tokens, and unknown, byte and user-defined pieces, have no spelling here. Each stays as it is.
        fixed = sizes == 0
        first = fixed.copy()
        first[1:] |= fixed[:-1] | (self._opens_word[tokens[1:]] & ~self._ends_in_space[tokens[:-1]])
        first[ids.offsets[:-1][ids.lengths > 0]] = True
        starts = np.flatnonzero(first)
        words_before = np.searchsorted(starts, ids.offsets)
        counts = np.diff(words_before)
        hashes = np.fromiter((xxhash.xxh3_64_intdigest(text, seed) for text in texts), np.uint64, len(texts))
        seeds = np.repeat(hashes, counts) + ranges(np.zeros_like(counts), counts).astype(np.uint64)
        for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
            seeds = (seeds ^ seeds >> np.uint64(31)) * np.uint64(multiplier)
        data = gather(self._spellings.values, self._spellings.offsets[tokens], sizes)
        offsets = offsets_of(sizes)[np.append(starts, len(tokens))]
        words = Ragged(*self._vocabulary.merge(data, offsets, chance, seeds.view(np.int64)))
        kept = Ragged(tokens[fixed], np.arange(fixed.sum() + 1))
        words = words.replaced(np.flatnonzero(fixed[starts]), kept)
        return Ragged(words.values, words.offsets[words_before])


dropout_for = keep_loaded(Dropout)
