"""Compares an engine with the reference on every character, on every added token, and on awkward text."""

import random
import unicodedata
from collections.abc import Iterable
from itertools import product

import numpy as np

from tokenmill.engine.core.arrays import Array, Ragged, group_sums, lengths_of
from tokenmill.engine.tokenizers.engines import Engine
from tokenmill.engine.tokenizers.guards import Verdict
from tokenmill.engine.tokenizers.guards.scan import PAGE, Scanner
from tokenmill.engine.tokenizers.info import TokenizerInfo
from tokenmill.engine.tokenizers.parts import encode_on_reference
from tokenmill.engine.tokenizers.references import Reference

# The alphabets of Europe and the Near East, and common punctuation. Each other page is probed when a text first
# holds one of its characters: all 4,352 would take a minute, and most corpora use a few dozen.
FIRST_PAGES = (*range(0x08), 0x1E, 0x20, 0x21, 0x25)

# A character at both edges, beside letters, digits, spaces and itself, and before a contraction, which shows
# whether it is a letter. Then among accents that sort first and last, and decomposed, which shows its normal form.
_AROUND_A_CHARACTER = (
    "{0}a{0}'s {0}1{0}23 {0}{0} b {0} c.{0}the{0}'the\n{0}",
    "a{0}\u0323 {0}\u0323 1\u0345{0}\u0334 {1}",
)
_AROUND_A_TOKEN = ("{0}", "a{0}b", "a {0} b", "a   {0}   b", "\n{0}\n\n{0}{0}'s", " {0}\t.", "é\xa0{0}\u2003é")
_ALPHABET = (" ", "\n", "\r", "\t", "\v", "\f", "'", "s", "A", "1", ".", "-")
_FRAGMENTS = (
    *_ALPHABET, *" " * 6, "  ", "    ", " " * 31, "\r\n", "\n\n", "'S", "'ll", "'RE", "n't", "the", "Word", "camelCase",
    "1234567", "000", "3.14", "...", "-------", "=====", "_", "/", "<", ">", "[", "]", "##", "\x00", "\x1f", "\x7f",
    "\x85", "\xa0", "\xad", "é", "e\u0301", "ß", "İ", "ΟΔΟΣ", "да", "’", "—", "\u200b", "\u200d", "\u2028", "▁",
    "x" * 101,
)  # fmt: skip


def _differing(ids: Ragged, expected: Ragged) -> Array:
    """The indices of the sequences that are not equal."""
    if np.array_equal(ids.offsets, expected.offsets) and np.array_equal(ids.values, expected.values):
        return np.empty(0, np.int64)
    wrong = ids.lengths != expected.lengths
    rest = np.flatnonzero(~wrong)
    ids, expected = ids.take(rest), expected.take(rest)
    wrong[rest] = group_sums(ids.values != expected.values, ids.offsets) > 0
    return np.flatnonzero(wrong)


def _failures(engine: Engine, reference: Reference, texts: list[bytes]) -> Array:
    return _differing(engine.encode(texts), encode_on_reference(reference, texts)) if texts else np.empty(0, int)


def _failing(engine: Engine, reference: Reference, strings: list[str], contexts: tuple[str, ...]) -> list[str]:
    texts = [
        context.format(string, unicodedata.normalize("NFD", string)).encode()
        for string in strings
        for context in contexts
    ]
    return [strings[index] for index in np.unique(_failures(engine, reference, texts) // len(contexts))]


def failing_characters(engine: Engine, reference: Reference, pages: Iterable[int]) -> list[int]:
    failed: list[str] = []
    for page in pages:
        categories = {chr(code): unicodedata.category(chr(code)) for code in range(page * PAGE, (page + 1) * PAGE)}
        # Libraries follow different editions of Unicode, and the newest characters differ in ways that one
        # character alone cannot show.
        failed += [character for character, category in categories.items() if category == "Cn"]
        known = [character for character, category in categories.items() if category not in ("Cn", "Cs")]
        failed += _failing(engine, reference, known, _AROUND_A_CHARACTER)
    return list(map(ord, failed))


def probe(engine: Engine, reference: Reference, info: TokenizerInfo) -> Verdict:
    characters = failing_characters(engine, reference, FIRST_PAGES)
    if common := [chr(code) for code in characters if chr(code).isascii() and chr(code).isalnum()]:
        return Verdict(refusal=f"differs on {common[0]!r}")
    added = [token["content"] for token in getattr(reference, "spec", {}).get("added_tokens", ())]
    tokens = sorted({*info.controls, *added})

    def proven(texts: list[bytes], strings: list[str]) -> list[bytes]:
        scanner = Scanner((), strings, proven=True)
        scanner.record((), characters)
        doubted = set(scanner.scan(texts, lengths_of(texts)).doubts[:, 0].tolist())
        return [text for index, text in enumerate(texts) if index not in doubted]

    contexts = tuple(text.decode() for text in proven([context.encode() for context in _AROUND_A_TOKEN], []))
    strings = _failing(engine, reference, tokens, contexts)
    phrases = _phrases(reference, info, tokens)
    phrases = [phrase for phrase in phrases if all(ord(character) // PAGE in FIRST_PAGES for character in phrase)]
    texts = proven([phrase.encode() for phrase in phrases], strings)
    if len(wrong := _failures(engine, reference, texts)):
        shortest = min((texts[index] for index in wrong), key=len)
        return Verdict(refusal=f"differs on {shortest.decode()[:60]!r}")
    return Verdict(pages=list(FIRST_PAGES), characters=characters, strings=strings)


def _phrases(reference: Reference, info: TokenizerInfo, tokens: list[str]) -> list[str]:
    generator = random.Random(0)
    phrases = ["".join(letters) for size in range(4) for letters in product(_ALPHABET, repeat=size)]
    fragments = [*_FRAGMENTS, *generator.sample(tokens, min(len(tokens), 8))]
    phrases += ["".join(generator.choices(fragments, k=generator.randint(2, 10))) for _ in range(1500)]
    # Pieces from all over the vocabulary reach merges and scores that no fixed text would.
    ordinary = sorted(set(generator.choices(range(info.vocab_size), k=4000)) - set(info.controls.values()))
    pieces = reference.pieces(ordinary)
    generator.shuffle(pieces)
    return phrases + ["".join(pieces[start : start + 2]) for start in range(0, len(pieces), 2)]
