"""Texts that may come as lists of sentences, as Megatron-LM takes them: a unit for each, and EOS after the last."""

from dataclasses import replace

import numpy as np

from tokenmill.engine.core.arrays import Array, Ragged, group_sums, offsets_of
from tokenmill.engine.core.tokenizer import Tokenizer
from tokenmill.engine.encode.units import Units, by_record, hash_texts, whole
from tokenmill.engine.recipe.job import Job
from tokenmill.engine.tokenizers import Encoder

settings = whole.settings


def encode(job: Job, tokenizer: Tokenizer, encoder: Encoder, values: list[str], held_out: Array | None = None) -> Units:
    if all(type(value) is str for value in values):
        return whole.encode(job, tokenizer, encoder, values, held_out)
    lists = [getattr(value, "sentences", [value]) for value in values]
    borders = offsets_of(list(map(len, lists)))
    without_eos = replace(job, recipe=job.recipe.model_copy(update={"eos": False}))
    sentences = [sentence for each in lists for sentence in each]
    held_out = None if held_out is None else np.repeat(held_out, np.diff(borders))
    flat = whole.encode(without_eos, tokenizer, encoder, sentences, held_out)

    counts = group_sums(flat.counts, borders)
    last_units = offsets_of(counts)[1:] - 1
    added = (counts > 0) & job.recipe.eos
    added[added] = flat.ids.values[flat.ids.offsets[last_units[added] + 1] - 1] != tokenizer.eos
    lengths = flat.ids.lengths
    lengths[last_units[added]] += 1
    ids = np.insert(flat.ids.values, flat.ids.offsets[last_units[added] + 1], tokenizer.eos or 0)
    hashes = hash_texts(list(map(str.encode, values)))
    has_control = group_sums(flat.has_control, borders) > 0
    bad = by_record(flat.bad, borders)
    return Units(Ragged.from_lengths(ids, lengths), counts, hashes, has_control, added, bad=bad, tallies=flat.tallies)
