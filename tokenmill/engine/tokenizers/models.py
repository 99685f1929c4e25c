"""WordPiece, Unigram and SentencePiece's BPE, each breaking ties as its reference does.

Each loop takes parts laid end to end, and returns their ids and the offsets of those. `fallback` holds the id
of each byte for a model that spells unknown characters in bytes, and is otherwise empty.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tokenmill.engine.core.arrays import Array
from tokenmill.engine.tokenizers.compiled import ROOT, child, inlined, loop, trie_of, value_at, width

Model = Callable[[Array, Array], tuple[Array, ...]]
"""One of the loops, with its vocabulary bound."""

_UNKNOWN_PENALTY = 10.0
_SHORT = 64


@inlined
def _walk(trie: Array, node: int, data: Array, start: int, end: int) -> int:
    while start < end and node != 0:
        node = child(trie, node, data[start])
        start += 1
    return node


@inlined
def _longest(offsets: Array) -> int:
    longest = 1
    for part in range(len(offsets) - 1):
        longest = max(longest, offsets[part + 1] - offsets[part])
    return longest


@inlined
def _emit(
    out: Array, size: int, first: int, token: int, data: Array, start: int, end: int, unknown: int, fallback: Array
) -> int:
    """Append a piece, where -1 is an unknown one. A run of those makes a single UNK."""
    if token < 0 and len(fallback):
        for position in range(start, end):
            out[size + position - start] = fallback[data[position]]
        return size + end - start
    if token < 0 and size > first and out[size - 1] == unknown:
        return size
    out[size] = unknown if token < 0 else token
    return size + 1


@loop
def wordpiece(
    data: Array, offsets: Array, trie: Array, marker: Array, unknown: int, max_characters: int
) -> tuple[Array, Array]:
    out, ends = np.empty(offsets[-1], np.uint32), np.zeros(len(offsets), np.int64)
    continuation = _walk(trie, ROOT, marker, 0, len(marker))
    size = 0
    for part in range(len(offsets) - 1):
        start, end = offsets[part], offsets[part + 1]
        characters = 0
        for position in range(start, end):
            characters += data[position] & 0xC0 != 0x80
        token = 0 if characters <= max_characters else -1
        while start < end and token >= 0:
            node, position, token = ROOT if start == offsets[part] else continuation, start, -1
            while position < end and node != 0:
                node = child(trie, node, data[position])
                position += 1
                if node != 0 and value_at(trie, node) >= 0:
                    token, start = value_at(trie, node), position
            out[size] = token
            size += 1
        if token < 0:
            out[ends[part]], size = unknown, ends[part] + 1
        ends[part + 1] = size
    return out[:size], ends


@loop
def unigram(
    data: Array, offsets: Array, trie: Array, scores: Array, unknown_score: float, unknown: int, fallback: Array
) -> tuple[Array, Array, Array]:
    """Also returns, for each part, the size of its score and its least lead over a rival, per byte."""
    out, ends = np.empty(offsets[-1], np.uint32), np.zeros(len(offsets), np.int64)
    leads = np.empty((len(offsets) - 1, 2), np.float32)
    room = _longest(offsets) + 1
    best, rival = np.empty(room, np.float64), np.empty(room, np.float64)
    origin, tokens, path = np.empty(room, np.int32), np.empty(room, np.int32), np.empty(room, np.int32)
    size = 0
    for part in range(len(offsets) - 1):
        base, length = offsets[part], offsets[part + 1] - offsets[part]
        for position in range(length + 1):
            best[position] = rival[position] = -np.inf
        best[0] = start = 0
        while start < length:
            following = start + width(data[base + start])
            node, end = ROOT, start
            while end < length and (node != 0 or end < following):
                node = child(trie, node, data[base + end]) if node != 0 else 0
                end += 1
                token = value_at(trie, node) if node != 0 else -1
                if token >= 0 or end == following:
                    score = best[start] + (scores[token] if token >= 0 else unknown_score)
                    rival[end] = max(rival[end], min(score, best[end]))
                    if score > best[end]:
                        best[end], origin[end], tokens[end] = score, start, token
            start = following
        steps, end, lead = 0, length, np.inf
        while end > 0:
            path[steps], lead = end, min(lead, best[end] - rival[end])
            steps, end = steps + 1, origin[end]
        for step in range(steps - 1, -1, -1):
            end = path[step]
            size = _emit(out, size, ends[part], tokens[end], data, base + origin[end], base + end, unknown, fallback)
        ends[part + 1], leads[part, 0], leads[part, 1] = size, abs(best[length]), lead / length
    return out[:size], ends, leads


@inlined
def _offer(tree: Array, gains: Array, leaves: int, symbol: int, gain: float) -> None:
    """Set what merging a symbol with the next would gain. The tree's root is the leftmost best symbol."""
    gains[symbol] = gain
    node = (leaves + symbol) >> 1 if leaves else 0
    while node:
        left, right = tree[2 * node], tree[2 * node + 1]
        tree[node] = left if gains[left] >= gains[right] else right
        node >>= 1


@inlined
def _start_tree(tree: Array, gains: Array, length: int) -> int:
    """Start a tree over `length` symbols, and return its leaves: none if searching them all is quicker."""
    leaves = 0 if length <= _SHORT else _SHORT
    while 0 < leaves < length:
        leaves *= 2
    for symbol in range(max(leaves, length)):
        tree[leaves + symbol], gains[symbol] = symbol, -np.inf
    for node in range(leaves - 1, 0, -1):
        tree[node] = tree[2 * node]
    return leaves


@inlined
def _best(tree: Array, gains: Array, leaves: int, length: int) -> int:
    if leaves:
        return tree[1]
    best, highest = 0, gains[0]
    for symbol in range(1, length):
        gain = gains[symbol]
        best, highest = symbol if gain > highest else best, max(gain, highest)
    return best


@inlined
def _gain(trie: Array, scores: Array, node: int) -> float:
    return scores[value_at(trie, node)] if node != 0 and value_at(trie, node) >= 0 else -np.inf


@loop
def bpe(
    data: Array, offsets: Array, trie: Array, scores: Array, unknown: int, fallback: Array, dropout: float,
    seeds: Array,
) -> tuple[Array, Array]:  # fmt: skip
    """Merge the best-scoring pair until none is a piece. With `dropout`, `seeds` has a number for each part."""
    out, ends = np.empty(offsets[-1], np.uint32), np.zeros(len(offsets), np.int64)
    room = _longest(offsets)
    tree, gains = np.empty(4 * room, np.int32), np.empty(2 * room, np.float32)
    # A symbol is known by its first byte. It has neighbours, a node in the trie, and one for it and the next.
    following, preceding = np.empty(room, np.int32), np.empty(room, np.int32)
    nodes, joined = np.empty(room, np.int32), np.empty(room, np.int32)
    size = 0
    for part in range(len(offsets) - 1):
        base, length = offsets[part], offsets[part + 1] - offsets[part]
        state = seeds[part] if dropout else 0
        leaves = _start_tree(tree, gains, length)
        symbol, last = 0, -1
        while symbol < length:
            end = symbol + width(data[base + symbol])
            preceding[symbol], following[symbol] = last, end
            nodes[symbol] = _walk(trie, ROOT, data, base + symbol, base + end)
            if last >= 0:
                joined[last] = _walk(trie, nodes[last], data, base + symbol, base + end)
                _offer(tree, gains, leaves, last, _gain(trie, scores, joined[last]))
            last, symbol = symbol, end
        while length:
            symbol = _best(tree, gains, leaves, length)
            if gains[symbol] == -np.inf:
                break
            _offer(tree, gains, leaves, symbol, -np.inf)
            state = state * 0x5851F42D4C957F2D + 0x14057B7EF767814F
            if (state >> 40) & 0xFFFFFF < dropout * 0x1000000:
                continue
            middle, last = following[symbol], preceding[symbol]
            end = following[middle]
            _offer(tree, gains, leaves, middle, -np.inf)
            following[symbol], nodes[symbol] = end, joined[symbol]
            if end < length:
                preceding[end] = symbol
                joined[symbol] = _walk(trie, nodes[symbol], data, base + end, base + following[end])
                _offer(tree, gains, leaves, symbol, _gain(trie, scores, joined[symbol]))
            if last >= 0:
                joined[last] = _walk(trie, joined[last], data, base + middle, base + end)
                _offer(tree, gains, leaves, last, _gain(trie, scores, joined[last]))
        symbol = 0
        while symbol < length:
            end = following[symbol]
            token = value_at(trie, nodes[symbol]) if nodes[symbol] != 0 else -1
            size = _emit(out, size, ends[part], token, data, base + symbol, base + end, unknown, fallback)
            symbol = end
        ends[part + 1] = size
    return out[:size], ends


@dataclass(frozen=True)
class Vocabulary:
    """A SentencePiece model's ordinary pieces, as the loops take them."""

    trie: Array
    scores: Array
    unknown: int
    fallback: Array
    ordinary: dict[str, int]

    @classmethod
    def of(cls, proto: Any) -> "Vocabulary":
        pieces = proto.pieces
        ordinary = {piece.piece: token for token, piece in enumerate(pieces) if piece.type == piece.NORMAL}
        in_bytes = sorted((piece.piece, token) for token, piece in enumerate(pieces) if piece.type == piece.BYTE)
        return cls(
            trie_of(ordinary),
            np.array([piece.score for piece in pieces], np.float64),
            next(token for token, piece in enumerate(pieces) if piece.type == piece.UNKNOWN),
            np.array([token for _, token in in_bytes], np.uint32),
            ordinary,
        )

    def merge(self, data: Array, offsets: Array, dropout: float = 0, seeds: Any = ()) -> tuple[Array, Array]:
        settings = (self.trie, self.scores, self.unknown, self.fallback)
        return bpe(data, offsets, *settings, float(dropout), np.array(seeds, np.int64))

    def unigram(self) -> Model:
        unknown_score = self.scores[list(self.ordinary.values())].min() - _UNKNOWN_PENALTY
        settings = (self.trie, self.scores, unknown_score, self.unknown, self.fallback)
        return lambda data, offsets: unigram(data, offsets, *settings)


def unigram_loop(pieces: list[tuple[str, float]], unknown: int) -> Model:
    trie = trie_of({piece: token for token, (piece, _) in enumerate(pieces)})
    scores = np.array([score for _, score in pieces], np.float64)
    settings = (trie, scores, scores.min() - _UNKNOWN_PENALTY, unknown, np.empty(0, np.uint32))
    return lambda data, offsets: unigram(data, offsets, *settings)
