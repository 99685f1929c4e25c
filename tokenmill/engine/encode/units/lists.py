"""Texts that may come as lists of sentences, as Megatron-LM takes them: a unit for each, and EOS after the last."""

import numpy as np

from tokenmill.engine.core.arrays import Array, Ragged, group_sums, lengths_of, offsets_of
from tokenmill.engine.encode.units import Units, by_record, hash_texts
from tokenmill.engine.encode.units.whole import WholeTexts
from tokenmill.engine.tokenizers.encoder import Encoder


class SentenceLists(WholeTexts, frozen=True):
    def encode(self, encoder: Encoder, values: list[str], held_out: Array | None = None) -> Units:
        if all(type(value) is str for value in values):
            return super().encode(encoder, values, held_out)
        lists = [getattr(value, "sentences", [value]) for value in values]
        borders, eos = offsets_of(lengths_of(lists)), encoder.tokenizer.eos
        held_out = None if held_out is None else np.repeat(held_out, np.diff(borders))
        flat = self._encode(encoder, [sentence for sentences in lists for sentence in sentences], held_out, eos=None)

        counts = group_sums(flat.counts, borders)
        last_units = offsets_of(counts)[1:] - 1
        added = (counts > 0) & (eos is not None)
        added[added] = flat.ids.values[flat.ids.offsets[last_units[added] + 1] - 1] != eos
        lengths = flat.ids.lengths
        lengths[last_units[added]] += 1
        ids = Ragged.from_lengths(
            np.insert(flat.ids.values, flat.ids.offsets[last_units[added] + 1], eos or 0), lengths
        )
        hashes = hash_texts(list(map(str.encode, values)))
        has_control = group_sums(flat.has_control, borders) > 0
        return Units(ids, counts, hashes, has_control, flat.text_size, added=added, bad=by_record(flat.bad, borders))


KIND = SentenceLists
