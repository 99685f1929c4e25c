"""A text as its sentences, each stored bare: whatever frames them is up to the packing."""

import functools
from importlib.metadata import version
from itertools import chain
from pathlib import Path

import numpy as np

from tokenmill.engine.core.arrays import Array, Ragged, gather, group_sums, literal, offsets_of
from tokenmill.engine.core.tokenizer import Tokenizer
from tokenmill.engine.encode.sentences import spacing
from tokenmill.engine.encode.sentences.splitting import splitter_of
from tokenmill.engine.encode.units import Units, by_record, hash_texts, take_as_utf8
from tokenmill.engine.recipe.job import Job
from tokenmill.engine.tokenizers import Encoder
from tokenmill.engine.tokenizers.contract import Encoded
from tokenmill.engine.tokenizers.loaded import reference_in

_VERSION = 2
_NOT_UTF8 = 0xFF
_SENTENCES_PER_CALL = 1 << 17
_library_version = functools.cache(version)


def settings(job: Job) -> object:
    recipe = job.recipe
    rules = (job.punkt, "nltk") if recipe.splitter == "punkt" else (recipe.language, "sentencex")
    return _VERSION, rules, _library_version(rules[1]), recipe.format == "sentences", recipe.sentence_spaces


def encode(job: Job, tokenizer: Tokenizer, encoder: Encoder, values: list[str], held_out: Array | None = None) -> Units:
    lengths = list(map(splitter_of(job), values))
    texts = take_as_utf8(values)
    data = np.frombuffer(b"".join(texts), np.uint8)
    proposed = offsets_of(list(map(len, lengths)))
    starts, stops = spacing.trimmed(data, np.fromiter(chain.from_iterable(lengths), np.int64, proposed[-1]))
    del lengths
    counts = group_sums(filled := stops > starts, proposed)
    if not filled.all():
        starts, stops = starts[filled], stops[filled]
    hashes, tallies = hash_texts(texts), {"bytes.text": len(data)}
    if job.recipe.format == "sentences":
        return Units(spacing.as_lines(data, starts, stops), counts, hashes, np.zeros(len(texts), bool), tallies=tallies)

    firsts = offsets_of(counts)
    if job.recipe.sentence_spaces != "none":
        if job.recipe.sentence_spaces == "before":
            starts[1:] = stops[:-1]
            if _prepends_space(tokenizer, job.recipe.parses_controls):
                starts += data[starts] == ord(" ")
        else:
            stops[:-1] = starts[1:]
        borders, held = offsets_of(list(map(len, texts))), counts > 0
        starts[firsts[:-1][held]], stops[firsts[1:][held] - 1] = borders[:-1][held], borders[1:][held]

    encoded = _encode(encoder, data, starts, stops, None if held_out is None else np.repeat(held_out, counts))
    sizes = encoded.ids.lengths
    ids = Ragged.from_lengths(encoded.ids.values, sizes[sizes > 0])
    has_control = group_sums(encoded.has_control, firsts) > 0
    return Units(
        ids, group_sums(sizes > 0, firsts), hashes, has_control, bad=by_record(encoded.bad, firsts), tallies=tallies
    )


def _encode(encoder: Encoder, data: Array, starts: Array, stops: Array, held_out: Array | None) -> Encoded:
    """One long document may have millions of sentences, and each takes a hundred bytes while it is encoded."""
    parts = []
    for first in range(0, max(1, len(starts)), _SENTENCES_PER_CALL):
        chosen = slice(first, first + _SENTENCES_PER_CALL)
        texts = _slices(data, starts[chosen], stops[chosen])
        parts.append(encoder.encode(texts, None if held_out is None else held_out[chosen]))
    if len(parts) == 1:
        return parts[0]
    return Encoded(
        Ragged.join([part.ids for part in parts]),
        np.concatenate([part.has_control for part in parts]),
        {
            at * _SENTENCES_PER_CALL + index: problem
            for at, part in enumerate(parts)
            for index, problem in part.bad.items()
        },
    )


def _prepends_space(tokenizer: Tokenizer, parse: bool) -> bool:
    """Whether it puts a space before a text even if that has one, as SentencePiece's dummy prefix does."""
    ids = reference_in(Path(tokenizer.folder), parse).encode([b"a", b" a", b"a a"])
    bare, spaced, both = (ids[at].tolist() for at in range(3))
    return bool(bare + bare == both != bare + spaced)


def _slices(data: Array, starts: Array, stops: Array) -> list[bytes]:
    """One `split` makes them all, several times faster than slicing them one by one."""
    spans = np.stack([starts, np.full_like(starts, literal(_NOT_UTF8))], axis=1)
    lengths = np.stack([stops - starts, np.ones_like(starts)], axis=1)
    return gather(data, spans.ravel(), lengths.ravel()).tobytes().split(bytes([_NOT_UTF8]))[:-1]
