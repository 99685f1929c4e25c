"""Encodes texts of any length in bounded memory, by cutting the long ones at their seams."""

from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise

import numpy as np

from tokenmill.engine.core.arrays import Array, Ragged, lengths_of
from tokenmill.engine.tokenizers.references import Reference

_PART_SIZE = 1 << 18


def encode_in_parts(
    encode: Callable[[list[bytes]], Ragged], texts: list[bytes], lengths: Array, reference: Reference, batch: int
) -> Ragged:
    """Call `encode` on no more than about `batch` bytes at a time."""
    if not texts:
        return Ragged.from_lists([])
    if lengths.max() <= _PART_SIZE:
        return _in_batches(encode, texts, lengths, batch)
    # Neither text nor ids are held twice: parts are cut as needed, and room that stays unwritten takes no memory.
    values, counts, used = np.empty(lengths.sum(), np.uint32), np.zeros(len(texts), np.int64), 0
    for owners, parts in _batches_of_parts(texts, reference):
        ids = encode(parts)
        if (end := used + len(ids.values)) > len(values):
            values = np.concatenate([values[:used], np.empty(end, np.uint32)])
        values[used:end], used = ids.values, end
        np.add.at(counts, owners, ids.lengths)
    return Ragged.from_lengths(values[:used], counts)


def encode_on_reference(reference: Reference, texts: list[bytes]) -> Ragged:
    return encode_in_parts(reference.encode, texts, lengths_of(texts), reference, _PART_SIZE)


def _in_batches(encode: Callable[[list[bytes]], Ragged], texts: list[bytes], lengths: Array, batch: int) -> Ragged:
    if lengths.sum() <= batch:
        return encode(texts)
    starts = np.flatnonzero(np.diff(np.cumsum(lengths) // batch, prepend=-1)).tolist()
    return Ragged.join([encode(texts[start:end]) for start, end in pairwise([*starts, len(texts)])])


def _batches_of_parts(texts: list[bytes], reference: Reference) -> Iterator[tuple[list[int], list[bytes]]]:
    """Parts, with the index of each one's text. The batches are small, since a long text leaves little memory."""
    owners: list[int] = []
    parts: list[bytes] = []
    size = 0
    for index, text in enumerate(texts):
        for part in _cut(text, reference):
            if parts and size + len(part) > _PART_SIZE:
                yield owners, parts
                owners, parts, size = [], [], 0
            owners.append(index)
            parts.append(part)
            size += len(part)
    yield owners, parts


def _cut(text: bytes, reference: Reference) -> Iterable[bytes]:
    seams = reference.seams if len(text) > _PART_SIZE else None
    return seams.cut(text, range(_PART_SIZE, len(text), _PART_SIZE)) if seams else [text]


def too_long(texts: list[bytes], lengths: Array, reference: Reference) -> dict[int, str]:
    """The texts that cannot be cut into parts that fit in memory, and what to say of each."""
    problems = {}
    for index in np.flatnonzero(lengths > reference.longest).tolist():
        if (longest := max(map(len, _cut(texts[index], reference)))) > reference.longest:
            what = "runs without a word break" if reference.seams else "cannot be cut for this tokenizer, and runs"
            problems[index] = (
                f"the text that starts {texts[index][:40].decode(errors='ignore')!r} {what} "
                f"for {longest / (1 << 20):.1f} MB. The limit is {reference.longest >> 20} MB"
            )
    return problems
