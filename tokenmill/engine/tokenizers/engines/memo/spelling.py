"""Normalizes and pre-tokenizes words one character at a time, from what the reference does to each."""

import functools
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tokenmill.engine.core.arrays import Array, Ragged, group_sums, offsets_of
from tokenmill.engine.tokenizers.compiled import CODE_POINTS, code_point, loop, matches_at, trie_of, width
from tokenmill.engine.tokenizers.engines.memo.table import ATTACHING, with_values

BREAK = b"\xff"
"""In a spelling, stands for a space or for the edge of a part."""

# What a BREAK does: start a new part; become the prefix, once and never at a word's end; become the prefix.
SPLIT, COLLAPSE, KEEP = range(3)

_UNSEEN, _WANTED, _PLAIN, _FOLLOWER, _FOREIGN = range(5)


@loop
def _measure(data: Array, words: Array, kinds: Array, spans: Array, added: Array) -> tuple[Array, int, int]:
    """Which words cannot be spelled, and the bytes and breaks of the others. Flags characters not seen before."""
    foreign = np.zeros(len(words), np.bool_)
    size = breaks = 0
    for word in range(len(words)):
        position, end, previous = words[word, 0], words[word, 1], 0
        while position < end:
            character = code_point(data, position)
            kind = kinds[character]
            if kind == _UNSEEN:
                kinds[character] = _WANTED
            if kind <= _WANTED:
                breaks = -(1 << 62)
            # A normalizer from SentencePiece treats a cluster under six bytes as one character.
            if kind == _FOREIGN or (kind == _FOLLOWER and previous < 3) or matches_at(added, data, position, end):
                foreign[word] = True
            size += spans[character, 1]
            breaks += spans[character, 2]
            previous = width(data[position])
            position += previous
    return foreign, size, breaks


@loop
def _spell(
    data: Array, words: Array, foreign: Array, spans: Array, spellings: Array, prefix: Array, style: int,
    added: Array, out: Array, ends: Array,
) -> Array:  # fmt: skip
    """Write the words' parts to `out` and their ends to `ends`. Returns the number of parts in each word."""
    counts = np.zeros(len(words), np.int64)
    size = parts = 0
    for word in range(len(words)):
        if foreign[word]:
            continue
        position, first_byte, first_part = words[word, 0], size, parts
        prefixes = 1
        while position < words[word, 1]:
            character = code_point(data, position)
            position += width(data[position])
            for index in range(spans[character, 0], spans[character, 0] + spans[character, 1]):
                if spellings[index] == 0xFF:
                    prefixes = prefixes + 1 if style == KEEP else 1
                    continue
                if prefixes and style == SPLIT and size > ends[parts]:
                    parts += 1
                    ends[parts] = size
                for step in range(prefixes * len(prefix)):
                    out[size] = prefix[step % len(prefix)]
                    size += 1
                out[size], prefixes = spellings[index], 0
                size += 1
        for step in range(prefixes * len(prefix) if style == KEEP else 0):
            out[size] = prefix[step % len(prefix)]
            size += 1
        if size > ends[parts]:
            parts += 1
            ends[parts] = size
        counts[word] = parts - first_part
        for position in range(first_byte, size):
            if matches_at(added, out, position, size):
                foreign[word] = True
    return counts


@functools.cache
def _composing() -> frozenset[int]:
    """The characters that a normal form may merge into the one before."""
    decompositions = map(str.split, filter(None, map(unicodedata.decomposition, map(chr, range(0x800, 0x3100)))))
    return frozenset(int(pair[1], 16) for pair in decompositions if len(pair) == 2 and pair[0][0] != "<")


@dataclass(frozen=True)
class Spelled:
    parts: Ragged
    """The bytes that the model is given."""
    offsets: Array
    """The number of parts before each word."""
    foreign: Array
    """The words that only the reference can encode."""


class Speller:
    def __init__(
        self, spell: Callable[[str], bytes | None], *, style: int, prefix: str, added: list[str], reorders: bool
    ) -> None:
        """`spell` gives a character's bytes between two letters, or None if its neighbours may matter.

        A word that holds one of `added`, before or after it is spelled, is foreign.
        """
        self._spell, self._style, self._reorders = spell, style, reorders
        self._prefix = np.frombuffer(prefix.encode(), np.uint8)
        self._added = trie_of(dict.fromkeys(added, 1))
        self._kinds = np.zeros(CODE_POINTS, np.uint8)
        self._spans = np.zeros((CODE_POINTS, 3), np.int32)
        """Where each character's spelling starts, its length, and its breaks."""
        self._spellings, self._size = np.empty(0, np.uint8), 0

    def spell(self, data: Array, words: Array) -> Spelled:
        foreign, size, breaks = _measure(data, words, self._kinds, self._spans, self._added)
        if breaks < 0:
            self._learn(np.flatnonzero(self._kinds == _WANTED).tolist())
            return self.spell(data, words)
        max_parts = breaks + len(words)
        out, ends = np.empty(size + max_parts * len(self._prefix), np.uint8), np.zeros(max_parts + 1, np.int64)
        tables = (self._spans, self._spellings, self._prefix, self._style, self._added)
        offsets = offsets_of(_spell(data, words, foreign, *tables, out, ends))
        return Spelled(Ragged(out, ends[: offsets[-1] + 1]), offsets, foreign)

    def _learn(self, codes: list[int]) -> None:
        kinds = [self._kind(code) for code in codes]
        found = [None if kind == _FOREIGN else self._spell(chr(code)) for code, kind in zip(codes, kinds, strict=True)]
        spellings = Ragged.from_bytes([spelling or b"" for spelling in found])
        offsets = spellings.offsets + self._size
        self._spellings, self._size = with_values(self._spellings, self._size, spellings.values), offsets[-1]
        breaks = group_sums(spellings.values == BREAK[0], spellings.offsets)
        self._spans[codes] = np.column_stack([offsets[:-1], np.diff(offsets), breaks])
        self._kinds[codes] = np.where([spelling is None for spelling in found], _FOREIGN, kinds)

    def _kind(self, code: int) -> int:
        character = chr(code)
        category = unicodedata.category(character)
        # A character that is unassigned here may be an accent to the reference.
        if category == "Cn" or code in ATTACHING:
            return _FOREIGN
        # Hangul letters join into syllables, also when they come from the compatibility blocks.
        if "\u1100" <= unicodedata.normalize("NFKC", character)[0] <= "\u11ff":
            return _FOREIGN
        if category[0] != "M":
            return _PLAIN
        reordered = self._reorders and unicodedata.combining(character)
        inert = not reordered and code not in _composing() and not unicodedata.decomposition(character)
        return _FOLLOWER if inert and 0x800 <= code < 0x10000 else _FOREIGN
