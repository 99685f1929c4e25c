"""The `tokenizers` library. Its interface changes between releases, so every call to it is in this file."""

import os
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from tokenizers import Tokenizer, models
from tokenizers.decoders import DecodeStream

from tokenmill.engine.core.arrays import Array, Ragged, release_spare_memory
from tokenmill.engine.core.garbage import collector_paused
from tokenmill.engine.tokenizers.info import TokenizerInfo
from tokenmill.engine.tokenizers.seams import Seams, seams_of_spec

Spec = dict[str, Any]
"""The content of a tokenizer.json."""

# Renames a barred piece to something that no text holds. Deleting it would move other ids and the lowest score.
_BARRED = "f3a91c07d5e2486bb0c4e7129ad86f51"

_LONG_TEXT, _WINDOW = 1 << 19, 1 << 16
_MARGIN_WORDS, _CUTS_TRIED = 512, 8

# Each worker has one core.
os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")


def spec_of(backend: Any) -> Spec:
    """A loaded tokenizer's settings, less those that would cut, pad or randomize ids unasked."""
    spec = msgspec.json.decode(backend.to_str()) | {"truncation": None, "padding": None}
    if spec["model"].get("dropout"):
        spec["model"]["dropout"] = None
    return spec


def read_spec(path: Path) -> Spec:
    """A tokenizer.json as the library understands it, with its defaults filled in and its rounding."""
    return spec_of(Tokenizer.from_str(path.read_text("utf-8")))


def surroundings(spec: Spec) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The ids that a tokenizer puts before and after a text."""
    text_id = (1 << 32) - 2
    model = {"type": "WordLevel", "vocab": {"a": text_id}, "unk_token": "a"}
    ids = _parsed({"model": model, "post_processor": spec["post_processor"]}).encode("a").ids
    return tuple(ids[: ids.index(text_id)]), tuple(ids[ids.index(text_id) + 1 :])


def bare_ids(backend: Any, text: str) -> list[int]:
    return backend.encode(text, add_special_tokens=False).ids


def words(spec: Spec, text: str) -> list[str]:
    """What a tokenizer's model would be given for a text."""
    steps = {step: spec.get(step) for step in ("normalizer", "pre_tokenizer")}
    backend = _parsed(steps | {"model": {"type": "WordLevel", "vocab": {}, "unk_token": ""}})
    if backend.normalizer is not None:
        text = backend.normalizer.normalize_str(text)
    if backend.pre_tokenizer is None:
        return [text]
    return [word for word, _ in backend.pre_tokenizer.pre_tokenize_str(text)]


def piece_ids(vocab: Any) -> dict[str, int]:
    """A model's `vocab`, which Unigram writes as a list."""
    return vocab if isinstance(vocab, dict) else {piece: token for token, (piece, _) in enumerate(vocab)}


def vocabulary(spec: Spec) -> dict[str, int]:
    return piece_ids(spec["model"]["vocab"]) | {added["content"]: added["id"] for added in spec["added_tokens"]}


def _parsed(spec: Spec) -> Any:
    return Tokenizer.from_str(msgspec.json.encode(spec).decode())


def _without_specials(spec: Spec) -> Spec:
    """A tokenizer that gives a special id to no text, except UNK to what it cannot spell."""
    model = dict(spec["model"])
    barred = {added["content"] for added in spec["added_tokens"] if added["special"]}
    # A single character has no other spelling.
    barred = {piece for piece in barred if len(piece) > 1}
    if model["type"] == "Unigram":
        model["vocab"] = [[p + _BARRED, score] if p in barred else [p, score] for p, score in model["vocab"]]
    else:
        model["vocab"] = {p + _BARRED if p in barred else p: token for p, token in model["vocab"].items()}
        if model.get("unk_token") in barred:
            model["unk_token"] += _BARRED
    if model["type"] == "BPE":
        cut = len(model["continuing_subword_prefix"] or "")
        model["merges"] = [
            [left, right]
            for left, right in model["merges"]
            if left not in barred and right not in barred and left + right[cut:] not in barred
        ]
    return spec | {"model": model, "added_tokens": [a for a in spec["added_tokens"] if not a["special"]]}


def _backend_of(spec: Spec) -> Any:
    model = spec["model"]
    # Loaded around a stand-in model, the added tokens keep their ids whatever the real one holds.
    added = {token["content"]: token["id"] for token in spec["added_tokens"]}
    backend = _parsed(spec | {"model": {"type": "WordLevel", "vocab": added, "unk_token": ""}})
    if model["type"] == "Unigram":
        # The library's JSON reader can miss a score's last bit, which changes how ties fall.
        backend.model = models.Unigram(_scored_pieces(model), model["unk_id"], model["byte_fallback"])
    else:
        backend.model = _parsed({"model": model}).model
    return backend


def _scored_pieces(model: Spec) -> list[tuple[str, float]]:
    """The vocabulary of a loaded reference's Unigram model."""
    return msgspec.json.decode(model["vocab"], type=list[tuple[str, float]])


class FastReference:
    longest = 5 << 20

    def __init__(self, folder: Path, info: TokenizerInfo, parse: bool) -> None:
        # Half of the time that a large vocabulary takes to load would go to searching it for cycles.
        with collector_paused():
            path = folder / "tokenizer.json"
            spec = read_spec(path) if info.kind == "json" else msgspec.json.decode(path.read_bytes())
            self.spec = spec = self._adapted(spec, parse)
            # These long lists are seldom read again, and are ten times the size as Python objects.
            for name in ("merges", "vocab"):
                if isinstance(spec["model"].get(name), list):
                    spec["model"][name] = msgspec.Raw(msgspec.json.encode(spec["model"][name]))
            self._backend = _backend_of(spec)

    def _adapted(self, spec: Spec, parse: bool) -> Spec:
        return (spec if parse else _without_specials(spec)) | {"post_processor": None}

    @cached_property
    def seams(self) -> Seams | None:
        return seams_of_spec(self.spec)

    def encode(self, texts: list[bytes]) -> Ragged:
        if max(map(len, texts), default=0) <= _LONG_TEXT or self.seams is None:
            return self._encode_whole([text.decode() for text in texts])
        # The library takes up to 500 bytes for each token that it holds, and these texts found no seam to be cut at.
        release_spare_memory()
        return Ragged.from_arrays([np.concatenate(list(self._encode_long(text.decode()))) for text in texts])

    def _encode_whole(self, texts: list[str]) -> Ragged:
        encodings = self._backend.encode_batch_fast(texts, add_special_tokens=False)
        return Ragged.from_lists([encoding.ids for encoding in encodings])

    def _encode_long(self, text: str) -> Iterator[Array]:
        done = 0
        for _, end, encoding, count in self._windows(text):
            yield np.array(encoding.ids[:count], np.uint32)
            done = end
        yield self._encode_long_word(text[done:])

    def _windows(self, text: str) -> Iterator[tuple[int, int, Any, int]]:
        """Consecutive parts, short of the text's end: the start, the end, an encoding from the start, and how many
        of its tokens are the part's. A window that lies inside one word cannot be cut, and joins the next."""
        start, stop, stride = 0, _WINDOW, _WINDOW
        while len(text) - stop > _WINDOW:
            if stop - start <= 2 * _WINDOW or len(self._words(text[stop - _WINDOW : stop])[1]) > _MARGIN_WORDS:
                if found := self._find_cut(text[start:stop]):
                    cut, encoding, count = found
                    yield start, start + cut, encoding, count
                    start, stride = start + cut, _WINDOW
                elif stop - start > 2 * _WINDOW:
                    stride *= 2  # Keeps the time linear if no cut ever holds.
            stop += stride

    def _words(self, text: str) -> tuple[Array, Array, Any]:
        """The ids, the index of each word's first, and the library's encoding."""
        encoding = self._backend.encode(text, add_special_tokens=False)
        firsts = np.flatnonzero(np.diff(np.array(encoding.word_ids, np.int32), prepend=-1))
        return np.array(encoding.ids, np.uint32), firsts, encoding

    def _find_cut(self, window: str) -> tuple[int, Any, int] | None:
        """A position before which no later text can change the ids, the window's encoding, and its tokens before that.

        The model sees one word at a time, and no step of a tokenizer with seams looks more than a few words ahead.
        So a cut holds if it lies well before the end, and starting afresh there gives the same words and ids.
        """
        ids, firsts, encoding = self._words(window)
        for first in firsts[1:-_MARGIN_WORDS][-_CUTS_TRIED:].tolist():
            cut, token_end = encoding.token_to_chars(first)
            rest, rest_firsts, afresh = self._words(window[cut:])
            if (
                np.array_equal(rest, ids[first:])
                and np.array_equal(rest_firsts + first, firsts[firsts >= first])
                and afresh.token_to_chars(0) == (0, token_end - cut)
            ):
                return cut, encoding, first
        return None

    def _encode_long_word(self, text: str) -> Array:
        """Unigram's ties depend on the whole word before them, so it is searched in one go, by a leaner loop."""
        if len(text) > _LONG_TEXT and self.unigram and self._backend.pre_tokenizer:
            normalized = self.normalize(text)
            added = [token["content"] for token in self.spec["added_tokens"]]
            if not any(token in text or self.normalize(token) in normalized for token in added):
                release_spare_memory()
                words = list(map(str.encode, self.split(normalized)))
                release_spare_memory()
                joined = Ragged.from_bytes(words)
                return self.unigram(joined.values, joined.offsets)[0]
        return self._encode_whole([text]).values

    @cached_property
    def unigram(self) -> Callable[[Array, Array], tuple[Array, ...]] | None:
        """A Unigram model as a compiled loop over words that lie end to end."""
        model = self.spec["model"]
        if model["type"] != "Unigram" or model["unk_id"] is None or model["byte_fallback"]:
            return None
        from tokenmill.engine.tokenizers.models import unigram_loop  # Loads Numba.

        return unigram_loop(_scored_pieces(model), model["unk_id"])

    def normalize(self, text: str) -> str:
        normalizer = self._backend.normalizer
        return text if normalizer is None else normalizer.normalize_str(text)

    def split(self, normalized: str) -> list[str]:
        """The words that the model would be given."""
        return [word for word, _ in self._backend.pre_tokenizer.pre_tokenize_str(normalized)]

    def id_of(self, token: str) -> int | None:
        return self._backend.token_to_id(token)

    def pieces(self, ids: list[int]) -> list[str]:
        if self._backend.decoder is None:
            return [(self._backend.id_to_token(token) or "\ufffd") + " " for token in ids]
        stream, pieces = DecodeStream(skip_special_tokens=False), []
        for token in ids:
            try:
                pieces.append(stream.step(self._backend, token) or "")
            except Exception:  # Its error for a decoder that rewrites earlier text has no narrower class.
                stream = DecodeStream(skip_special_tokens=False)
                pieces.append(self._backend.decode([token], skip_special_tokens=False))
        return pieces


class AliasedReference(FastReference):
    """Knows the added tokens in `aliases` by those names alone, so that their own spellings are text."""

    def __init__(self, folder: Path, info: TokenizerInfo, aliases: dict[str, str]) -> None:
        self._aliases = aliases
        super().__init__(folder, info, parse=True)

    def _adapted(self, spec: Spec, parse: bool) -> Spec:
        added, aliases = spec["added_tokens"], self._aliases
        marked = [token | {"special": token["content"] in aliases} for token in added]
        renamed = [token | {"content": aliases.get(token["content"], token["content"])} for token in added]
        # The post-processor stays, since it may trim offsets.
        return _without_specials(spec | {"added_tokens": marked}) | {"added_tokens": renamed}

    def encode_with_offsets(self, text: str) -> tuple[Array, Array]:
        """The ids, and the (start, end) of each in characters."""
        ids, offsets = [], []

        def add(start: int, encoding: Any, count: int | None = None) -> None:
            ids.append(np.array(encoding.ids[:count], np.uint32))
            offsets.append(np.array(encoding.offsets[:count], np.int64).reshape(-1, 2) + start)

        done = 0
        for start, end, encoding, count in self._windows(text) if len(text) > _LONG_TEXT and self.seams else ():
            add(start, encoding, count)
            done = end
        add(done, self._backend.encode(text[done:], add_special_tokens=False))
        return np.concatenate(ids), np.concatenate(offsets)


load = FastReference
