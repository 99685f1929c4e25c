"""Long texts are encoded in parts, without second copies."""

import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest

from tokenmill.engine.core.arrays import Ragged, lengths_of
from tokenmill.engine.tokenizers.parts import encode_on_reference
from tokenmill.engine.tokenizers.seams import Seams


def repeating(times):
    """A reference that gives each byte as so many ids."""

    def encode(texts):
        values = np.frombuffer(b"".join(texts), np.uint8).astype(np.uint32).repeat(times)
        return Ragged.from_lengths(values, lengths_of(texts) * times)

    return SimpleNamespace(encode=encode, seams=Seams("kept"))


@pytest.mark.parametrize("times", [1, 3])
def test_parts_join_up_even_with_more_ids_than_bytes(times):
    texts, reference = [b"first", b"some words " * 100_000, b"", b"last"], repeating(times)
    ids, whole = encode_on_reference(reference, texts), reference.encode(texts)
    assert np.array_equal(ids.values, whole.values) and np.array_equal(ids.offsets, whole.offsets)


def test_neither_text_nor_ids_are_held_twice():
    text = b"some words " * 1_000_000
    tracemalloc.start()
    try:
        ids = encode_on_reference(repeating(1), [text])
        assert tracemalloc.get_traced_memory()[1] < ids.values.nbytes + len(text) // 2
    finally:
        tracemalloc.stop()
