"""A text as its sentences, each stored bare: whatever frames them is up to the packing."""

from importlib.metadata import version
from itertools import chain
from typing import Any, Self

import numpy as np

from tokenmill.engine.core.arrays import Array, Ragged, gather, group_sums, lengths_of, literal, offsets_of
from tokenmill.engine.encode.sentences import spacing
from tokenmill.engine.encode.sentences.punkt import tokenizer_of
from tokenmill.engine.encode.sentences.splitting import punkt_splitter, sentencex_splitter
from tokenmill.engine.encode.units import UnitKind, Units, by_record, hash_texts, take_as_utf8
from tokenmill.engine.recipe.job import Job
from tokenmill.engine.tokenizers.encoder import Encoded, Encoder
from tokenmill.engine.tokenizers.references import Reference

_NOT_UTF8 = 0xFF
_SENTENCES_PER_CALL = 1 << 17


class Sentences(UnitKind, frozen=True):
    punkt: str
    """The key of Punkt's parameters, or "" to split with sentencex."""
    language: str
    library_version: str
    as_lines: bool
    """The units are text, not ids."""
    sentence_spaces: str

    @classmethod
    def of(cls, job: Job, /, **derived: Any) -> Self:
        library, language = ("nltk", "") if job.recipe.splitter == "punkt" else ("sentencex", job.recipe.language)
        as_lines = job.recipe.format_spec.holds_text
        return super().of(job, language=language, library_version=version(library), as_lines=as_lines)

    def encode(self, encoder: Encoder, values: list[str], held_out: Array | None = None) -> Units:
        split = punkt_splitter(tokenizer_of(self, self.punkt)) if self.punkt else sentencex_splitter(self.language)
        lengths = list(map(split, values))
        texts = take_as_utf8(values)
        data = np.frombuffer(b"".join(texts), np.uint8)
        proposed = offsets_of(lengths_of(lengths))
        starts, stops = spacing.trimmed(data, np.fromiter(chain.from_iterable(lengths), np.int64, proposed[-1]))
        del lengths
        counts = group_sums(filled := stops > starts, proposed)
        if not filled.all():
            starts, stops = starts[filled], stops[filled]
        hashes = hash_texts(texts)
        if self.as_lines:
            return Units(spacing.as_lines(data, starts, stops), counts, hashes, np.zeros(len(texts), bool), len(data))

        firsts = offsets_of(counts)
        if self.sentence_spaces != "none":
            if self.sentence_spaces == "before":
                starts[1:] = stops[:-1]
                if _prepends_space(encoder.reference):
                    starts += data[starts] == ord(" ")
            else:
                stops[:-1] = starts[1:]
            borders, has_any = offsets_of(lengths_of(texts)), counts > 0
            starts[firsts[:-1][has_any]], stops[firsts[1:][has_any] - 1] = borders[:-1][has_any], borders[1:][has_any]

        encoded = _encode(encoder, data, starts, stops, None if held_out is None else np.repeat(held_out, counts))
        sizes = encoded.ids.lengths
        ids = Ragged.from_lengths(encoded.ids.values, sizes[sizes > 0])
        has_control = group_sums(encoded.has_control, firsts) > 0
        counts = group_sums(sizes > 0, firsts)
        return Units(ids, counts, hashes, has_control, len(data), bad=by_record(encoded.bad, firsts))


KIND = Sentences


def _encode(encoder: Encoder, data: Array, starts: Array, stops: Array, held_out: Array | None) -> Encoded:
    """One long document may have millions of sentences, and each takes a hundred bytes while it is encoded."""
    ids, has_control, bad = [], [], dict[int, str]()
    for first in range(0, max(1, len(starts)), _SENTENCES_PER_CALL):
        chosen = slice(first, first + _SENTENCES_PER_CALL)
        texts = _slices(data, starts[chosen], stops[chosen])
        encoded = encoder.encode(texts, None if held_out is None else held_out[chosen])
        ids.append(encoded.ids)
        has_control.append(encoded.has_control)
        bad |= {first + index: problem for index, problem in encoded.bad.items()}
    return encoded if len(ids) == 1 else Encoded(Ragged.join(ids), np.concatenate(has_control), bad)


def _prepends_space(reference: Reference) -> bool:
    """Whether it puts a space before a text even if that has one, as SentencePiece's dummy prefix does."""
    ids = reference.encode([b"a", b" a", b"a a"])
    bare, spaced, both = (ids[at].tolist() for at in range(3))
    return bool(bare + bare == both != bare + spaced)


def _slices(data: Array, starts: Array, stops: Array) -> list[bytes]:
    """One `split` makes them all, several times faster than slicing them one by one."""
    spans = np.stack([starts, np.full_like(starts, literal(_NOT_UTF8))], axis=1)
    lengths = np.stack([stops - starts, np.ones_like(starts)], axis=1)
    return gather(data, spans.ravel(), lengths.ravel()).tobytes().split(bytes([_NOT_UTF8]))[:-1]
