"""A bounded table of the words seen so far, and their ids.

A slot is four numbers: a word's first sixteen bytes as two, its size with the offset of its tail, and its number.
"""

import functools
import unicodedata

import numpy as np

from tokenmill.engine.core.arrays import Array, Ragged
from tokenmill.engine.tokenizers.compiled import (
    BLOCK,
    CODE_POINTS,
    END,
    byte_ranges,
    bytes_among,
    code_point,
    inlined,
    load_eight,
    loop,
    lowest_bit,
    prefetch,
)
from tokenmill.engine.tokenizers.seams import Seams

_SLOTS = 1 << 20
_MAX_WORDS = _SLOTS * 3 // 4
_MAX_IDS = 6 << 20
_TAIL_BYTES = 16 << 20
_KEPT_SHARE = 0.6
_FILLINGS_PER_RESET = 8
_HEAD = 16
"""A slot holds this much of a word. The rest is its tail."""
_LONGEST_REMEMBERED = 128
_MAX_COLLISIONS = 64
_INLINE = 7
_AHEAD = 64
_LOW_BYTES = np.array([(1 << 8 * count) - 1 for count in range(8)] + [-1], np.int64)
_FIRST_ATTACHING_BYTE = 0xCC
ATTACHING = {0x0E33, 0x0EB3, 0x200C, 0x200D, 0xFF9E, 0xFF9F, *range(0x1F3FB, 0x1F400), *range(0xE0020, 0xE0080)}
"""Besides marks, the characters that form one cluster with whatever is before them, even a space."""


@functools.cache
def attaching() -> Array:
    table = np.zeros(CODE_POINTS, np.bool_)
    marks = (code for code in range(0x300, 0x3100) if unicodedata.category(chr(code))[0] == "M")
    table[[*marks, *ATTACHING]] = True
    return table


@loop
def _cut(
    data: Array, marks: Array, after: Array, before: Array, attaches: Array, skipped: int, words: Array, offsets: Array
) -> None:
    """Write the (start, end) of each word in `padded` texts, and the number of words before each text."""
    found = text = start = 0
    for block in range(0, len(data) - BLOCK, BLOCK):
        bits = bytes_among(data, block, marks)
        while bits:
            at = block + lowest_bit(bits)
            bits &= bits - 1
            last = data[at] == END
            # Before the first text, index -1 finds padding that allows no cut.
            allowed = after[data[at - 1]] & before[data[at + 1]]
            if last or (allowed and not (data[at + 1] >= _FIRST_ATTACHING_BYTE and attaches[code_point(data, at + 1)])):
                words[found, 0], words[found, 1] = start, at
                found += at > start
                start = at + (1 if last else skipped)
                if last:
                    text += 1
                    offsets[text] = found


@inlined
def _same_tail(data: Array, start: int, end: int, tails: Array, tail: int) -> bool:
    position = start + _HEAD
    while position < end and data[position] == tails[tail + position - start - _HEAD]:
        position += 1
    return position >= end


@inlined
def _find(
    data: Array, start: int, size: int, key: tuple[int, int, int], slots: Array, tails: Array, used: Array
) -> int:
    """A word's number. A new word gets the next one, and a slot if there is room."""
    first, second, slot = key[0], key[1], key[2]
    for _ in range(_MAX_COLLISIONS if size <= _LONGEST_REMEMBERED else 0):
        entry = slots[slot, 2]
        if entry == 0:
            if used[0] < _MAX_WORDS and used[1] + size <= len(tails):
                slots[slot, 0], slots[slot, 1], slots[slot, 3] = first, second, used[0]
                slots[slot, 2] = size | used[1] << 8
                for position in range(start + _HEAD, start + size):
                    tails[used[1]] = data[position]
                    used[1] += 1
            break
        same_head = slots[slot, 0] ^ first | slots[slot, 1] ^ second | entry & 0xFF ^ size == 0
        if same_head and _same_tail(data, start, start + size, tails, entry >> 8):
            return slots[slot, 3]
        slot = (slot + 1) & (_SLOTS - 1)
    used[0] += 1
    return used[0] - 1


@loop
def _look_up(data: Array, words: Array, slots: Array, tails: Array, used: Array, numbers: Array) -> int:
    """Number the words, and move the new ones to the front. `used` counts numbers and tail bytes."""
    keys = np.empty((_AHEAD, 3), np.int64)
    known = used[0]
    for group in range(0, len(words), _AHEAD):
        count = min(_AHEAD, len(words) - group)
        for step in range(count):
            start = words[group + step, 0]
            size = words[group + step, 1] - start
            first = load_eight(data, start) & _LOW_BYTES[min(size, 8)]
            second = load_eight(data, start + 8) & _LOW_BYTES[max(0, min(size - 8, 8))]
            last = load_eight(data, start + max(size - 8, 0)) * (size > _HEAD)
            mixed = first * 0x2545F4914F6CDD1D + second * 0x5851F42D4C957F2D + last * 0x369DEA0F31A53F85 + size
            slot = ((mixed ^ mixed >> 29) * 0x2545F4914F6CDD1D >> 40) & (_SLOTS - 1)
            keys[step, 0], keys[step, 1], keys[step, 2] = first, second, slot
            prefetch(slots, slot)
        for step in range(count):
            start, end, next_number = words[group + step, 0], words[group + step, 1], used[0]
            number = _find(data, start, end - start, (keys[step, 0], keys[step, 1], keys[step, 2]), slots, tails, used)
            numbers[group + step] = number
            if number == next_number:
                words[number - known, 0], words[number - known, 1] = start, end
    return used[0] - known


@loop
def _entries_of(ids: Array, offsets: Array, start: int) -> Array:
    """A row for each word: its count, then its ids or, if they do not fit, where they start."""
    entries = np.zeros((len(offsets) - 1, 1 + _INLINE), np.uint32)
    for word in range(len(entries)):
        entries[word, 0] = count = offsets[word + 1] - offsets[word]
        entries[word, 1] = start + offsets[word]
        for step in range(count if count <= _INLINE else 0):
            entries[word, 1 + step] = ids[offsets[word] + step]
    return entries


@loop
def _expand(numbers: Array, offsets: Array, entries: Array, ids: Array) -> tuple[Array, Array]:
    total = 0
    for index in range(len(numbers)):
        prefetch(entries, numbers[min(index + _AHEAD, len(numbers) - 1)])
        total += entries[np.uint64(numbers[index]), 0]
    out = np.empty(total + _INLINE, np.uint32)
    ends = np.zeros(len(offsets), np.int64)
    position = 0
    for text in range(len(offsets) - 1):
        for index in range(offsets[text], offsets[text + 1]):
            number = np.uint64(numbers[np.uint64(index)])
            count = entries[number, 0]
            # Copying too many costs less than a loop whose length the processor cannot guess.
            for step in range(_INLINE):
                out[np.uint64(position + step)] = entries[number, 1 + step]
            for step in range(count if count > _INLINE else 0):
                out[np.uint64(position + step)] = ids[np.uint64(entries[number, 1] + step)]
            position += count
        ends[text + 1] = position
    return out[:total], ends


def with_values(array: Array, start: int, values: Array) -> Array:
    """The array with `values` written from `start`, enlarged if need be."""
    needed = start + len(values)
    if needed > len(array):
        array, old = np.empty((2 * needed, *array.shape[1:]), array.dtype), array
        array[:start] = old[:start]
    array[start : start + len(values)] = values
    return array


class WordTable:
    def __init__(self, seams: Seams) -> None:
        blank = seams.kind == "blank"
        self._marks = byte_ranges([END, *(b" \t\n\r" if blank else b" ")])
        self._skipped = seams.skipped
        self._after, self._before = np.ones((2, 256), np.bool_)
        if not blank:
            edges = [*range(ord(" ") + 1), 0x7F, END]
            self._after[edges + [character.encode()[-1] for character in seams.not_after]] = False
            self._before[edges + [character.encode()[0] for character in seams.not_before]] = False
        self._tails = np.empty(_TAIL_BYTES, np.uint8)
        self._scratch = np.empty(0, np.int32)
        self._slots = np.zeros((_SLOTS, 4), np.int64)
        self._used = np.zeros(2, np.int64)
        self._entries, self._ids = np.empty((_SLOTS, 1 + _INLINE), np.uint32), np.empty(_MAX_IDS, np.uint32)
        self._id_count = self._fillings = 0
        self._kept = (0, 0, 0)
        self.known = 0
        """The number of words that have their ids."""

    def look_up(self, data: Array, count: int) -> tuple[Ragged, Array]:
        """The word numbers of `count` padded texts, and the (start, end) of the words that `learn` must get."""
        self._make_room()
        if len(self._scratch) < 3 * len(data):
            # Reused, since fresh pages cost as much as the work.
            self._scratch = np.empty(4 * len(data), np.int32)
        words, offsets = self._scratch[len(data) : 3 * len(data)].reshape(-1, 2), np.zeros(count + 1, np.int64)
        _cut(data, self._marks, self._after, self._before, attaching(), self._skipped, words, offsets)
        numbers = self._scratch[: offsets[-1]]
        new_count = _look_up(data, words[: offsets[-1]], self._slots, self._tails, self._used, numbers)
        return Ragged(numbers, offsets), words[:new_count].astype(np.int64)

    def _make_room(self) -> None:
        """Forget the later words of a full table. The earlier ones hold the common words, until the text drifts."""
        state = (self.known, int(self._used[1]), self._id_count)
        fullness = max(state[0] / _MAX_WORDS, (state[1] + _LONGEST_REMEMBERED) / _TAIL_BYTES, state[2] / _MAX_IDS)
        interrupted = self._used[0] != self.known
        if fullness < _KEPT_SHARE and not self._fillings and not interrupted:
            self._kept = state
        if fullness < 1 and not interrupted:
            return
        self._fillings = (self._fillings + 1) % _FILLINGS_PER_RESET
        self.known, tails, self._id_count = self._kept if self._fillings else (0, 0, 0)
        self._used[:] = self.known, tails
        self._kept = (self.known, tails, self._id_count)
        # The search for a word passes only the slots of earlier words, so those that stay are still found.
        self._slots[self._slots[:, 3] >= self.known] = 0

    def learn(self, ids: Ragged) -> None:
        self._entries = with_values(self._entries, self.known, _entries_of(ids.values, ids.offsets, self._id_count))
        self._ids = with_values(self._ids, self._id_count, ids.values)
        self._id_count += len(ids.values)
        self.known += len(ids)

    def expand(self, numbers: Ragged) -> Ragged:
        return Ragged(*_expand(numbers.values, numbers.offsets, self._entries, self._ids))
