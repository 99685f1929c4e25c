"""Runs a splitter over texts of any length in linear time, and turns its answers into lengths."""

import functools
from bisect import bisect_right
from collections.abc import Callable
from itertools import accumulate, pairwise
from typing import Any

from tokenmill.engine.tokenizers.seams import WIDE_SPACES

Splitter = Callable[[str], list[int]]
"""Cuts all of a text into sentences, and gives their lengths in characters."""
Propose = Callable[[str], list[str]]
"""A library's sentences for a text: slices of it, in order, with or without the whitespace between them."""

# The libraries take quadratic time on some texts, so they see this many characters at a time.
_WINDOW = 1 << 14
_LOOKAHEAD = _WINDOW // 8


def punkt_splitter(tokenizer: Any) -> Splitter:
    return functools.partial(_lengths, tokenizer.tokenize, False)


def sentencex_splitter(language: str) -> Splitter:
    import sentencex

    def propose(text: str) -> list[str]:
        try:
            return sentencex.segment(language, text)
        except BaseException as error:
            # A fault in its Rust code costs this window's borders, not the build. The class cannot be imported.
            if type(error).__name__ != "PanicException":
                raise
            return [text]

    return lambda text: _lengths(propose, True, text if text.isascii() else _with_plain_spaces(text))


def _with_plain_spaces(text: str) -> str:
    """sentencex panics on a space of several bytes before a full stop. The text keeps its length in characters."""
    for space in WIDE_SPACES:
        if space in text:
            text = text.replace(space, " ")
    return text


def _lengths(propose: Propose, splits_paragraphs: bool, text: str) -> list[int]:
    if len(text) <= _WINDOW:
        return _aligned(propose, text)
    lengths: list[int] = []
    start = unfinished = 0
    while start < len(text):
        stop = min(start + _WINDOW, len(text))
        paragraph = text.rfind("\n\n", start + _WINDOW // 2, stop) if splits_paragraphs else -1
        if stop == len(text) or paragraph >= 0:
            found = _aligned(propose, text[start : stop if stop == len(text) else paragraph])
        else:
            # Borders near the window's end were chosen without seeing what follows.
            found = _aligned(propose, text[start:stop])
            found = found[: bisect_right(list(accumulate(found)), _WINDOW - _LOOKAHEAD)]
        if found:
            start += sum(found)
            lengths += [unfinished + found[0], *found[1:]]
            unfinished = 0
        else:
            # Go on from within the sentence, at a word's start if there is one.
            middle = start + _WINDOW // 2
            step = max(text.rfind(" ", middle, middle + _LOOKAHEAD) + 1, middle) - start
            start, unfinished = start + step, unfinished + step
    return lengths


def _aligned(propose: Propose, text: str) -> list[int]:
    """Lengths that add up to the text's, whatever the library left out."""
    sentences = propose(text)
    lengths = list(map(len, sentences))
    if sum(lengths) == len(text):
        return lengths
    ends = [0]
    for sentence in sentences[:-1]:
        if (start := text.find(sentence, ends[-1])) >= 0:
            ends.append(start + len(sentence))
    return [stop - start for start, stop in pairwise([*ends, len(text)])]
