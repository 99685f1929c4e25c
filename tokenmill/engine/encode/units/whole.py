"""A text as one unit, stored as it is written: between the tokenizer's own special tokens, with its EOS."""

import numpy as np

from tokenmill.engine.core.arrays import Array, Ragged, kernel
from tokenmill.engine.encode.units import UnitKind, Units, hash_texts, take_as_utf8
from tokenmill.engine.tokenizers.encoder import Encoder


class WholeTexts(UnitKind, frozen=True):
    dtype: str
    keep_blank: str
    framed = True

    def encode(self, encoder: Encoder, values: list[str], held_out: Array | None = None) -> Units:
        return self._encode(encoder, values, held_out, encoder.tokenizer.eos)

    def _encode(self, encoder: Encoder, values: list[str], held_out: Array | None, eos: int | None) -> Units:
        texts = take_as_utf8(values)
        encoded = encoder.encode(texts, held_out)
        hashes, size = hash_texts(texts), sum(map(len, texts))
        del texts  # A very long document has no room for these beside two copies of its ids.
        ids, prefix, suffix = encoded.ids, encoder.tokenizer.prefix, encoder.tokenizer.suffix
        has_ids = ids.lengths > 0
        kept = has_ids | (self.keep_blank != "none" and bool(prefix or suffix))
        if self.keep_blank == "whitespace":
            kept &= np.array(list(map(bool, values)), bool)

        needs_eos = kept & (eos is not None)
        if suffix:
            needs_eos &= suffix[-1] != eos
        else:
            needs_eos[has_ids] &= ids.values[ids.offsets[1:][has_ids] - 1] != eos

        lengths = (ids.lengths + len(prefix) + len(suffix) + needs_eos)[kept]
        framed = np.empty(lengths.sum(), self.dtype)
        ending = np.array([*suffix, eos or 0], np.uint32)
        _frame(ids.values, ids.offsets, kept, np.array(prefix, np.uint32), ending, needs_eos, framed)
        ids = Ragged.from_lengths(framed, lengths)
        return Units(ids, kept, hashes, encoded.has_control, size, added=needs_eos, bad=encoded.bad)


KIND = WholeTexts


@kernel
def _frame(ids: Array, offsets: Array, kept: Array, prefix: Array, ending: Array, eos: Array, out: Array) -> None:
    """Copy each kept text between `prefix` and `ending`, whose last id is left off unless `eos` asks for it."""
    position = 0
    for text in range(len(kept)):
        if not kept[text]:
            continue
        for index in range(len(prefix)):
            out[position] = prefix[index]
            position += 1
        source = ids[offsets[text] : offsets[text + 1]]
        target = out[position : position + len(source)]
        for index in range(len(source)):
            target[index] = source[index]
        position += len(source)
        for index in range(len(ending) - 1 + eos[text]):
            out[position] = ending[index]
            position += 1
