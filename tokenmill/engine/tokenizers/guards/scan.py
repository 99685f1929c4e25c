"""One pass over a batch that finds control strings, and whatever an engine has not been proven on."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tokenmill.engine.core.arrays import Array, offsets_of
from tokenmill.engine.tokenizers.compiled import (
    BLOCK,
    CODE_POINTS,
    byte_ranges,
    bytes_among,
    code_point,
    loop,
    lowest_bit,
    matches_at,
    padded,
    trie_of,
)
from tokenmill.engine.tokenizers.info import TokenizerInfo
from tokenmill.engine.tokenizers.loaded import keep_loaded

PAGE = 256
"""Code points are probed this many at a time."""
GRAIN = 128
"""Doubts are located to this many bytes."""

_CONTROL, _DOUBTED = 1, 2
_UNTESTED, _PROVEN, _FAILED = range(3)
_LEAD_BYTES = range(0xC0, 0xF8)


@loop
def _scan(
    data: Array, starts: Array, marks: Array, opens: Array, trie: Array, states: Array, held: Array, pages: Array
) -> Array:
    doubts = np.empty((len(data) // GRAIN + 2 * len(held), 2), np.int64)
    count = text = 0
    size = len(data) - BLOCK
    for block in range(0, size, BLOCK):
        bits = bytes_among(data, block, marks)
        while bits:
            at = block + lowest_bit(bits)
            bits &= bits - 1
            if at >= size:
                break
            found = matches_at(trie, data, at, size) if opens[data[at]] else 0
            character = code_point(data, at)
            if states[character] == _UNTESTED:
                pages[character // PAGE] = True
            elif states[character] == _FAILED:
                found |= _DOUBTED
            if found:
                while starts[text + 1] <= at:
                    text += 1
                held[text] |= found & _CONTROL != 0
                grain = (at - starts[text]) // GRAIN * GRAIN
                if found & _DOUBTED and (count == 0 or doubts[count - 1, 0] != text or doubts[count - 1, 1] != grain):
                    doubts[count, 0], doubts[count, 1] = text, grain
                    count += 1
    return doubts[:count]


@dataclass(frozen=True)
class Findings:
    has_control: Array
    doubts: Array
    """Rows of a text's index and the start of a GRAIN in it that holds something unproven."""
    untested_pages: list[int]


class Scanner:
    def __init__(self, controls: Iterable[str], doubted: Iterable[str] = (), *, proven: bool = False) -> None:
        """With `proven`, every character counts as tested, so that a scan only looks for strings."""
        flags = dict.fromkeys(controls, _CONTROL)
        for string in doubted:
            flags[string] = flags.get(string, 0) | _DOUBTED
        self._trie = trie_of(flags)
        self._opens = np.zeros(256, np.bool_)
        self._opens[[string.encode()[0] for string in flags if string]] = True
        self._states = np.full(CODE_POINTS, _PROVEN if proven else _UNTESTED, np.uint8)
        self._watched = {*np.flatnonzero(self._opens).tolist(), *(() if proven else _LEAD_BYTES)}
        self._marks = byte_ranges(self._watched)

    def record(self, pages: Iterable[int], failed: list[int]) -> None:
        """Enter the probe's result for these pages. The first page must be among the first entered."""
        self._states.reshape(-1, PAGE)[list(pages)] = _PROVEN
        self._states[failed] = _FAILED
        self._watched |= {chr(code).encode()[0] for code in failed}
        self._marks = byte_ranges(self._watched)

    def scan(self, texts: list[bytes], lengths: Array) -> Findings:
        held, pages = np.zeros(len(texts), np.bool_), np.zeros(CODE_POINTS // PAGE, np.bool_)
        tables = (self._marks, self._opens, self._trie, self._states)
        doubts = _scan(padded(texts), offsets_of(lengths + 1), *tables, held, pages)
        return Findings(held, doubts, np.flatnonzero(pages).tolist())


@keep_loaded
def control_scanner(folder: Path) -> Scanner | None:
    controls = TokenizerInfo.read(folder).controls
    return Scanner(controls, proven=True) if controls else None
