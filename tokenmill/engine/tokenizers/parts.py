"""Encodes texts of any length in bounded memory, by cutting the long ones at their seams."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from tokenmill.engine.arrays import Array, Ragged, gather, offsets_of
from tokenmill.engine.errors import TokenmillError
from tokenmill.engine.tokenizers.references import Reference

_PART = 1 << 18


def lengths_of(texts: list[bytes]) -> Array:
    return np.fromiter(map(len, texts), np.int64, len(texts))


def no_ids(count: int = 0) -> Ragged:
    return Ragged(np.empty(0, np.uint32), np.zeros(count + 1, np.int64))


def replaced(ids: Ragged, indices: Array, others: Ragged) -> Ragged:
    """The sequences, with `others` in the places that `indices` name."""
    if not len(indices):
        return ids
    starts, lengths = ids.offsets[:-1].copy(), ids.lengths
    starts[indices], lengths[indices] = others.offsets[:-1] + len(ids.values), others.lengths
    return Ragged.from_lengths(gather(np.concatenate([ids.values, others.values]), starts, lengths), lengths)


def rejoined(ids: Ragged, parts: list[list[bytes]]) -> Ragged:
    """The ids of whole texts, given those of their parts."""
    return Ragged(ids.values, ids.offsets[offsets_of([len(each) for each in parts])])


def encode_in_parts(
    encode: Callable[[list[bytes]], Ragged], texts: list[bytes], lengths: Array, reference: Reference, batch: int
) -> Ragged:
    """Call `encode` on about `batch` bytes at a time."""
    if not texts:
        return no_ids()
    if lengths.max() <= _PART:
        return _in_batches(encode, texts, lengths, batch)
    parts = [_cut(text, reference) if len(text) > _PART else [text] for text in texts]
    flat = [part for each in parts for part in each]
    return rejoined(_in_batches(encode, flat, lengths_of(flat), batch), parts)


def encode_on_reference(reference: Reference, texts: list[bytes]) -> Ragged:
    return encode_in_parts(reference.encode, texts, lengths_of(texts), reference, _PART)


def _in_batches(encode: Callable[[list[bytes]], Ragged], texts: list[bytes], lengths: Array, batch: int) -> Ragged:
    if lengths.sum() <= batch:
        return encode(texts)
    starts = np.flatnonzero(np.diff(np.cumsum(lengths) // batch, prepend=-1)).tolist()
    return Ragged.join([encode(texts[start:end]) for start, end in pairwise([*starts, len(texts)])])


def _cut(text: bytes, reference: Reference) -> list[bytes]:
    seams = reference.seams
    parts = seams.cut(text, range(_PART, len(text), _PART)) if seams else [text]
    if (longest := max(map(len, parts))) > reference.longest:
        what = "runs without a word break" if seams else "cannot be cut for this tokenizer, and runs"
        raise TokenmillError(
            f"The text that starts {text[:40].decode(errors='ignore')!r} {what} for {longest / (1 << 20):.1f} MB. "
            f"The limit is {reference.longest >> 20} MB. Split that document, or remove it."
        )
    return parts
