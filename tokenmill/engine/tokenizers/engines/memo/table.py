"""A bounded table of the words seen so far, and their ids."""

import numpy as np

from tokenmill.engine.arrays import Array, Ragged
from tokenmill.engine.tokenizers.compiled import (
    BLOCK,
    END,
    byte_ranges,
    bytes_among,
    inlined,
    load_eight,
    loop,
    lowest_bit,
)
from tokenmill.engine.tokenizers.seams import Seams

_SLOTS = 1 << 20
_MOST_WORDS = _SLOTS * 2 // 3
_MOST_IDS = 6 << 20
_TAIL_BYTES = 16 << 20
_HEAD = 16
"""A slot holds this much of a word. The rest is kept among the tails."""
_LONGEST_REMEMBERED = 128
_MOST_COLLISIONS = 64
_COPIED_AT_ONCE = 4
_LOW_BYTES = np.array([(1 << 8 * count) - 1 for count in range(8)] + [-1], np.int64)


@loop
def _cut(data: Array, marks: Array, after: Array, before: Array, skipped: int, count: int) -> tuple[Array, Array]:
    """The (start, end) of each word in `padded` texts, and the number of words before each text."""
    words = np.empty((len(data), 2), np.int32)
    offsets = np.zeros(count + 1, np.int64)
    found = text = start = 0
    for block in range(0, len(data) - BLOCK, BLOCK):
        bits = bytes_among(data, block, marks)
        while bits:
            at = block + lowest_bit(bits)
            bits &= bits - 1
            last = data[at] == END
            # Before the first text, index -1 finds padding that allows no cut.
            if last or after[data[at - 1]] & before[data[at + 1]]:
                words[found, 0], words[found, 1] = start, at
                found += at > start
                start = at + (1 if last else skipped)
                if last:
                    text += 1
                    offsets[text] = found
    return words[:found], offsets


@inlined
def _same_tail(data: Array, start: int, end: int, tails: Array, tail: int) -> bool:
    position = start + _HEAD
    while position < end and data[position] == tails[tail + position - start - _HEAD]:
        position += 1
    return position >= end


@loop
def _look_up(data: Array, words: Array, slots: Array, tails: Array, used: Array) -> tuple[Array, Array]:
    """Each word's number, and the words that were given a new one. `used` counts numbers and tail bytes."""
    numbers = np.empty(len(words), np.int32)
    homes = np.empty((len(words), 3), np.int64)
    for index in range(len(words)):
        start, size = words[index, 0], words[index, 1] - words[index, 0]
        first = load_eight(data, start) & _LOW_BYTES[min(size, 8)]
        second = load_eight(data, start + 8) & _LOW_BYTES[max(0, min(size - 8, 8))]
        mixed = first * 0x2545F4914F6CDD1D + second * 0x5851F42D4C957F2D + size
        if size > _HEAD:
            mixed += load_eight(data, start + size - 8) * 0x369DEA0F31A53F85
        slot = ((mixed ^ mixed >> 29) * 0x2545F4914F6CDD1D >> 40) & (_SLOTS - 1)
        homes[index, 0], homes[index, 1], homes[index, 2] = first, second, slot
    # With no branch on what it reads, this loop waits for many slots at once.
    for index in range(len(words)):
        slot, size = homes[index, 2], words[index, 1] - words[index, 0]
        differs = slots[slot, 0] ^ homes[index, 0] | slots[slot, 1] ^ homes[index, 1] | slots[slot, 2] ^ size
        numbers[index] = slots[slot, 3] | -np.int64((differs != 0) | (size > _HEAD))
    fresh = np.empty(len(words), np.int64)
    count = 0
    for index in range(len(words)):
        if numbers[index] >= 0:
            continue
        start, end = words[index, 0], words[index, 1]
        first, second, slot, size = homes[index, 0], homes[index, 1], homes[index, 2], end - start
        for _ in range(_MOST_COLLISIONS if size <= _LONGEST_REMEMBERED else 0):
            entry = slots[slot, 2]
            if entry == 0:
                if used[0] < _MOST_WORDS and used[1] + size <= len(tails):
                    slots[slot, 0], slots[slot, 1], slots[slot, 3] = first, second, used[0]
                    slots[slot, 2] = size | (used[1] << 8 if size > _HEAD else 0)
                    for position in range(start + _HEAD, end):
                        tails[used[1]] = data[position]
                        used[1] += 1
                break
            same_head = slots[slot, 0] == first and slots[slot, 1] == second and entry & 0xFF == size
            if same_head and _same_tail(data, start, end, tails, entry >> 8):
                numbers[index] = slots[slot, 3]
                break
            slot = (slot + 1) & (_SLOTS - 1)
        if numbers[index] < 0:
            numbers[index] = used[0]
            used[0] += 1
            fresh[count] = index
            count += 1
    return numbers, fresh[:count]


@loop
def _expand(numbers: Array, offsets: Array, starts: Array, ids: Array) -> tuple[Array, Array]:
    total = 0
    for number in numbers:
        total += starts[number + 1] - starts[number]
    out = np.empty(total + _COPIED_AT_ONCE, np.uint32)
    ends = np.zeros(len(offsets), np.int64)
    position = 0
    for text in range(len(offsets) - 1):
        for index in range(offsets[text], offsets[text + 1]):
            start = starts[numbers[index]]
            count = starts[numbers[index] + 1] - start
            # Copying too many costs less than a loop whose length the processor cannot guess.
            for step in range(_COPIED_AT_ONCE):
                out[np.uint64(position + step)] = ids[np.uint64(start + step)]
            for step in range(_COPIED_AT_ONCE, count):
                out[np.uint64(position + step)] = ids[np.uint64(start + step)]
            position += count
        ends[text + 1] = position
    return out[:total], ends


def placed(array: Array, start: int, values: Array) -> Array:
    """The array with `values` written from `start`, enlarged if need be."""
    needed = start + len(values) + _COPIED_AT_ONCE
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
        self.clear()

    def clear(self) -> None:
        self._slots = np.zeros((_SLOTS, 4), np.int64)
        self._used = np.zeros(2, np.int64)
        self._starts, self._ids = np.zeros(1, np.uint32), np.empty(_COPIED_AT_ONCE, np.uint32)
        self.known = 0
        """The number of words that have their ids."""

    def look_up(self, data: Array, count: int) -> tuple[Ragged, Array]:
        """The word numbers of `count` padded texts, and the (start, end) of the words that `learn` must get."""
        interrupted = self._used[0] != self.known
        full = self.known >= _MOST_WORDS or self._used[1] + _LONGEST_REMEMBERED > _TAIL_BYTES
        if interrupted or full or self._starts[self.known] > _MOST_IDS:
            self.clear()
        words, offsets = _cut(data, self._marks, self._after, self._before, self._skipped, count)
        numbers, fresh = _look_up(data, words, self._slots, self._tails, self._used)
        return Ragged(numbers, offsets), words[fresh].astype(np.int64)

    def learn(self, ids: Ragged) -> None:
        start = int(self._starts[self.known])
        self._ids = placed(self._ids, start, ids.values)
        self._starts = placed(self._starts, self.known + 1, ids.offsets[1:] + start)
        self.known += len(ids)

    def expand(self, numbers: Ragged) -> Ragged:
        return Ragged(*_expand(numbers.values, numbers.offsets, self._starts, self._ids))
