"""Where a text can be cut so that its parts, encoded alone, give the ids of the whole.

Seams follow from a tokenizer's settings. One with any step that is not known here has none.
"""

import functools
import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal

SPACE_MARK = "▁"

# BERT's original code, which Megatron-LM runs, keeps private-use characters and knows the final sigma.
BERT_DROPPED = r"[\p{Cc}\p{Cf}\x{FFFD}&&[^\t\n\r]]"
BERT_FINAL_SIGMA = r"\p{Cased}\p{Case_Ignorable}*\KΣ(?!\p{Case_Ignorable}*\p{Cased})"

_UNICODE_FORMS = {"NFC", "NFD", "NFKC", "NFKD"}
_LOCAL_NORMALIZERS = {*_UNICODE_FORMS, "Lowercase", "StripAccents", "BertNormalizer", "Precompiled", "Nmt"}
_BLANK_SPLITTERS = {"BertPreTokenizer", "WhitespaceSplit", "Whitespace"}
WIDE_SPACES = "\x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))

_CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD, _BLANKS = r"[^\r\n\p{L}\p{N}]?", r"|\s*[\r\n]+|\s+(?!\S)|\s+"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
# The splitting rules of Llama 3, Qwen, Mistral's Tekken and their kin. None looks behind, and in none does a
# match run on from a word into a space.
_WORD_PATTERNS = {
    words + digits + rest + _BLANKS
    for digits in (r"|\p{N}", r"|\p{N}{1,3}")
    for words, rest in [
        (_CONTRACTIONS + "|" + _LEAD + r"\p{L}+", r"| ?[^\s\p{L}\p{N}]+[\r\n]*"),
        (_CONTRACTIONS + "|" + _LEAD + r"[\p{L}\p{M}]+", r"| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*"),
        *(
            (f"{_LEAD}{_UPPER}*{_LOWER}+{end}|{_LEAD}{_UPPER}+{_LOWER}*{end}", r"| ?[^\s\p{L}\p{N}]+[\r\n/]*")
            for end in ("", _CONTRACTIONS + "?")
        ),
    ]
} | {
    # DeepSeek-V3's last step.
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+"""
    "|[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+| ?[\\p{P}\\p{S}]+[\r\n]*|\\s*[\r\n]+|\\s+(?!\\S)|\\s+"
}
# Its first two set apart digits, and Chinese and Japanese letters. No seam lies inside such a run.
_RUN_PATTERNS = {r"\p{N}{1,3}", "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+"}

# No reference takes a longer part, so there is no use in looking further.
_FARTHEST = 8 << 20
_CANDIDATES = {
    "blank": re.compile(rb"(?<![\x00- ])[ \t\r\n]"),
    "pattern": re.compile(rb"(?<![\x00- ])(?: (?![\x00- ])|\n|" + "。|，".encode() + b")"),
}
_LONE_SPACE = re.compile(rb"(?<![\x00- ]) (?![\x00- ])")


@dataclass(frozen=True)
class Seams:
    kind: Literal["blank", "pattern", "kept", "dropped"]
    """blank: all whitespace only separates words. Otherwise a cut falls at a lone space, which is dropped if
    the tokenizer puts one before every text, and else kept with the next word. A splitting pattern also allows
    a cut between a letter and the end of a line or clause, which serves scripts that have no spaces."""
    not_after: frozenset[str] = frozenset()
    not_before: frozenset[str] = frozenset()
    """Characters that may be joined to a space by a piece or an added token."""

    @property
    def skipped(self) -> int:
        """Bytes at a seam that belong to neither part."""
        return int(self.kind in ("blank", "dropped"))

    def find(self, text: bytes, start: int, end: int) -> int | None:
        """The first seam in `range(start, end)`."""
        for match in _CANDIDATES.get(self.kind, _LONE_SPACE).finditer(text, max(start, 1), end):
            at = match.start()
            before = text[max(0, at - 4) : at].decode(errors="ignore")[-1:]
            after = text[at + 1 : at + 5].decode(errors="ignore")[:1]
            if not _is_stable(before) or before in self.not_after:
                continue
            if text[at] == ord(" "):
                if _is_stable(after) and after not in self.not_before:
                    return at
            elif self.kind == "blank" or (before.isalpha() and match[0].decode() not in self.not_before):
                return at
        return None

    def cut(self, text: bytes, near: Iterable[int]) -> Iterator[bytes]:
        """The text's parts, cut at the first seam from each of these ascending positions."""
        start = 0
        for position in near:
            if position > start:
                if (at := self.find(text, position, position + _FARTHEST)) is None:
                    break
                yield text[start:at]
                start = at + self.skipped
        yield text[start:]


@functools.lru_cache(1 << 14)
def _is_stable(character: str) -> bool:
    """Whether no normalizer drops a character, makes it a space, or joins it to a neighbouring space."""
    return (
        "!" <= character < "\ufb00"
        and character != "\u0d4e"  # The one letter that attaches to whatever follows it.
        and unicodedata.category(character) in ("Lu", "Ll", "Lo", "Nd", "Po", "Ps", "Pe", "Pd", "Sm")
        and unicodedata.is_normalized("NFKC", character)
    )


def steps(stage: dict[str, Any] | None) -> list[dict[str, Any]]:
    """A normalizer or pre-tokenizer of a tokenizer.json, as a flat list."""
    if stage is None or stage["type"] != "Sequence":
        return [stage] if stage else []
    return [step for inner in stage.get("normalizers") or stage.get("pretokenizers", []) for step in steps(inner)]


def is_local(step: dict[str, Any]) -> bool:
    """Whether a normalizer looks no further than a character and its accents, or a sigma's word."""
    return step["type"] in _LOCAL_NORMALIZERS or step.get("pattern") in (
        {"Regex": BERT_DROPPED},
        {"Regex": BERT_FINAL_SIGMA},
    )


def seams_of_spec(spec: dict[str, Any]) -> Seams | None:
    """The seams of a tokenizer.json."""
    others = [step for step in steps(spec["normalizer"]) if not is_local(step)]
    splitters = steps(spec["pre_tokenizer"])
    added = [token["content"] for token in spec["added_tokens"]]
    if splitters and splitters[0]["type"] in _BLANK_SPLITTERS:
        is_safe = all(map(_only_trims, others)) and all(map(_treats_words_alike, splitters[1:]))
        return Seams("blank") if is_safe and not any(re.search(r"\s", token) for token in added) else None

    not_after = {token[-1] for token in added} | _before_spaces(added)
    not_before = {token[0] for token in added}
    if len(others) < len(steps(spec["normalizer"])):
        # An added token may be matched after case or accents are folded, so its own letters say too little.
        normalized = [token["content"] for token in spec["added_tokens"] if token["normalized"]]
        folding = any(step["type"] != "NFC" for step in steps(spec["normalizer"]) if is_local(step))
        if folding and any(token[0].isalnum() or token[-1].isalnum() or " " in token for token in normalized):
            return None
    if _splits_by_pattern(splitters):
        not_after |= {a for token in added for a, b in pairwise(token) if b in "\n。，"}
        not_after |= set(WIDE_SPACES)
        cut_anywhere = not splitters[-1]["add_prefix_space"]
        return (
            None
            if others
            else Seams("pattern" if cut_anywhere else "kept", frozenset(not_after), frozenset(not_before))
        )

    kind = _space_mark_kind(others, splitters)
    model = spec["model"]
    if kind is None:
        return None
    if not (splitters and splitters[0].get("split")):
        # The model sees the whole text, so only its pieces keep words apart.
        plain = not any(map(model.get, ("ignore_merges", "continuing_subword_prefix", "end_of_word_suffix")))
        if model["type"] != "BPE" or not plain or SPACE_MARK not in model["vocab"]:
            return None
        joined = _before_spaces(model["vocab"])
        if len(others) < len(steps(spec["normalizer"])) and joined - {SPACE_MARK}:
            return None
        not_after |= joined
    return Seams(kind, frozenset(not_after), frozenset({*not_before, SPACE_MARK}))


def seams_of_sentencepiece(proto: Any) -> Seams | None:
    """The seams between a SentencePiece model's words. A Unigram model's ties may still depend on context."""
    trainer, normalizer = proto.trainer_spec, proto.normalizer_spec
    pieces = [piece.piece for piece in proto.pieces]
    joined = _before_spaces(pieces)
    if (
        trainer.model_type not in (trainer.BPE, trainer.UNIGRAM)
        or trainer.treat_whitespace_as_suffix
        or not (normalizer.escape_whitespaces and normalizer.add_dummy_prefix)
        or (normalizer.precompiled_charsmap and not normalizer.name.startswith(("nmt_nf", "nf")))
        or SPACE_MARK not in pieces
    ):
        return None
    if normalizer.precompiled_charsmap and joined - {SPACE_MARK}:
        # Pieces span words, and any number of characters may be normalized into them.
        return None
    return Seams("dropped", frozenset(joined))


def _before_spaces(pieces: Iterable[str]) -> set[str]:
    return set(re.findall(f"([^\0])(?=[ {SPACE_MARK}])", "\0".join(pieces)))


def _only_trims(step: dict[str, Any]) -> bool:
    """Whether a normalizer leaves alone a lone space between two words, and sees nothing across it."""
    if step["type"] != "Replace":
        return step["type"] == "Strip"
    if step["pattern"] == {"Regex": " {2,}"}:
        return step["content"] == " "
    return not re.search(r"^$|\s", step["pattern"].get("String", "")) and not re.search(r"^$|\s", step["content"])


def _treats_words_alike(step: dict[str, Any]) -> bool:
    if step["type"] == "Metaspace":
        return step["prepend_scheme"] != "first"
    return step["type"] in ("Punctuation", "Digits", *_BLANK_SPLITTERS)


def _isolates_runs(step: dict[str, Any]) -> bool:
    if step["type"] != "Split":
        return step["type"] == "Digits"
    return step["pattern"].get("Regex") in _RUN_PATTERNS and step["behavior"] == "Isolated"


def _splits_by_pattern(splitters: list[dict[str, Any]]) -> bool:
    if not splitters or splitters[-1]["type"] != "ByteLevel":
        return False
    patterns = [step for step in splitters[:-1] if not _isolates_runs(step)]
    return bool(patterns or splitters[-1]["use_regex"]) and all(
        step["type"] == "Split"
        and step["pattern"].get("Regex") in _WORD_PATTERNS
        and (step["behavior"], step["invert"]) in (("Isolated", False), ("Removed", True))
        for step in patterns
    )


def _space_mark_kind(
    normalizers: list[dict[str, Any]], splitters: list[dict[str, Any]]
) -> Literal["kept", "dropped"] | None:
    """For the tokenizers that, like SentencePiece, write a space as a mark."""
    if len(splitters) == 1 and splitters[0]["type"] == "Metaspace":
        if splitters[0]["replacement"] != SPACE_MARK or not all(map(_only_trims, normalizers)):
            return None
        if splitters[0]["prepend_scheme"] != "never":
            return "dropped"
        return None if normalizers else "kept"
    # Gemma splits at spaces after it has replaced them all.
    if any(step["type"] != "Split" or step["pattern"] != {"String": " "} or step["invert"] for step in splitters):
        return None
    replace = {"type": "Replace", "pattern": {"String": " "}, "content": SPACE_MARK}
    if normalizers == [{"type": "Prepend", "prepend": SPACE_MARK}, replace]:
        return "dropped"
    return "kept" if normalizers == [replace] else None
