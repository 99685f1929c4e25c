"""Reads from a tokenizer's settings how its new words can be encoded without the reference."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tokenmill.engine.tokenizers import models
from tokenmill.engine.tokenizers.compiled import trie_of
from tokenmill.engine.tokenizers.engines.memo.spelling import BREAK, COLLAPSE, KEEP, SPLIT, Speller
from tokenmill.engine.tokenizers.seams import BERT_FINAL_SIGMA, SPACE_MARK, is_local, steps


@dataclass(frozen=True)
class Native:
    speller: Speller
    model: models.Model


def native_for(reference: Any) -> Native | None:
    return _from_spec(reference) if hasattr(reference, "spec") else _from_sentencepiece(reference)


def _between_digits(spelled: str, space: str) -> bytes | None:
    """A character's spelling, given that of the character between two zeros."""
    if len(spelled) < 2 or spelled[0] != "0" or spelled[-1] != "0":
        return None
    return spelled[1:-1].encode().replace(space.encode(), BREAK)


def _from_sentencepiece(reference: Any) -> Native | None:
    proto = reference.proto
    if any(piece.type == piece.UNUSED for piece in proto.pieces):
        return None
    vocabulary = models.Vocabulary.of(proto)

    def spell(character: str) -> bytes | None:
        if character == SPACE_MARK:
            return None
        return _between_digits(reference.normalize(f"0{character}0").removeprefix(SPACE_MARK), SPACE_MARK)

    speller = Speller(
        spell,
        style=COLLAPSE if proto.normalizer_spec.remove_extra_whitespaces else KEEP,
        prefix=SPACE_MARK,
        added=[*(piece.piece for piece in proto.pieces if piece.type == piece.USER_DEFINED), *reference.parsed],
        reorders=False,
    )
    return Native(speller, vocabulary.merge if reference.is_bpe else vocabulary.unigram())


def _from_spec(reference: Any) -> Native | None:
    spec, model = reference.spec, reference.spec["model"]
    normalizers, splitters = steps(spec["normalizer"]), steps(spec["pre_tokenizer"])
    layout = (model["type"], *(step["type"] for step in splitters))
    # Trimming touches only spaces, and only a tokenizer that drops all spaces is trusted with them below.
    others = [step for step in normalizers if not is_local(step) and step["type"] != "Strip"]
    if any(step.get("pattern") != {"Regex": " {2,}"} for step in others):
        return None
    if layout == ("WordPiece", "BertPreTokenizer") and model["unk_token"] in model["vocab"]:
        prefix, encode = "", _wordpiece(model)
    elif (
        layout in (("Unigram", "WhitespaceSplit", "Metaspace"), ("Unigram", "Metaspace"))
        and (splitters[-1]["replacement"], splitters[-1]["split"]) == (SPACE_MARK, True)
        and splitters[-1]["prepend_scheme"] != "never"
        and reference.unigram
    ):
        prefix, encode = SPACE_MARK, reference.unigram
    else:
        return None
    contextual = {prefix} | {"Σ" for step in normalizers if step.get("pattern") == {"Regex": BERT_FINAL_SIGMA}}
    keeps_spaces = splitters[0]["type"] == "Metaspace"

    def spell(character: str) -> bytes | None:
        normalized = reference.normalize(f"0{character}0")
        if character in contextual or (prefix and prefix in normalized):
            return None
        if keeps_spaces and (normalized == "00" or len(normalized.split()) > 1):
            return None
        return _between_digits(" ".join(word.removeprefix(prefix) for word in reference.split(normalized)), " ")

    added = [token["content"] for token in spec["added_tokens"]]
    for token in spec["added_tokens"]:
        if token["normalized"]:
            # Parts are laid end to end, each behind its prefix.
            added += ["".join(reference.split(reference.normalize(token["content"]))).removeprefix(prefix)]
    reorders = any(step["type"] != "Precompiled" for step in normalizers)
    return Native(Speller(spell, style=SPLIT, prefix=prefix, added=added, reorders=reorders), encode)


def _wordpiece(model: dict[str, Any]) -> models.Model:
    marker = np.frombuffer(model["continuing_subword_prefix"].encode(), np.uint8)
    unknown = model["vocab"][model["unk_token"]]
    settings = (trie_of(model["vocab"]), marker, unknown, model["max_input_chars_per_word"])
    return lambda data, offsets: models.wordpiece(data, offsets, *settings)
