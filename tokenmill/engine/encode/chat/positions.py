"""Which bytes of a text each token stands for, without the offsets that fast engines do not give.

Tokens are laid along the text by their spelling. Where they spell it exactly, that proves their positions.
"""

import re

import msgspec
import numpy as np

from tokenmill.engine.core.arrays import Array, Ragged, kernel, lengths_of, offsets_of, ranges
from tokenmill.engine.encode.chat.renderer import Renderer, TokenizerFile
from tokenmill.engine.tokenizers.references.fast import piece_ids

_PLAIN, _ADDED, _EATS_SPACE = 0, 1, 2
_BYTE_PIECE = re.compile(r"<0x([0-9A-F]{2})>")
# A byte-level vocabulary writes the bytes that do not print as the characters from 256 on.
_UNPRINTED = [byte for byte in range(256) if not chr(byte).isprintable() or byte == 32]
_AS_BYTES = {256 + index: byte for index, byte in enumerate(_UNPRINTED)}
# Not in any UTF-8 text, so a token with this spelling proves nothing.
_UNSPELLABLE = b"\xff"


class Spellings:
    def __init__(self, renderer: Renderer) -> None:
        file = TokenizerFile.read(renderer.folder)
        spell = _byte_level if "ByteLevel" in str([file.pre_tokenizer, file.decoder]) else _metaspace
        spellings = [_UNSPELLABLE] * (max([renderer.info.highest_id, *(added.id for added in file.added_tokens)]) + 1)
        for piece, token in piece_ids(msgspec.json.decode(file.model.vocab)).items():
            spellings[token] = spell(piece)
        kinds = np.full(len(spellings), _PLAIN, np.uint8)
        for added in file.added_tokens:
            spellings[added.id] = added.content.encode()
            kinds[added.id] = _EATS_SPACE if added.rstrip else _ADDED
        self._table = _words(b"".join(spellings)), offsets_of(lengths_of(spellings)), kinds

    def locate(self, ids: Ragged, text: bytes, offsets: Array) -> tuple[Array, Array, Array]:
        """Each token's start and end among the joined texts' bytes, and whether each text's are proven."""
        starts, ends = np.empty((2, len(ids.values)), np.int64)
        proven = np.empty(len(ids), bool)
        _lay_along(ids.values, ids.offsets, _words(text), offsets, *self._table, starts, ends, proven)
        return starts, ends, proven


def _words(data: bytes) -> Array:
    """The eight bytes from each position on, so that most tokens take one comparison."""
    return np.ndarray(len(data) + 1, "<i8", data + bytes(8), strides=(1,))


def _byte_level(piece: str) -> bytes:
    try:
        return piece.translate(_AS_BYTES).encode("latin-1")
    except UnicodeEncodeError:
        return _UNSPELLABLE


def _metaspace(piece: str) -> bytes:
    byte = _BYTE_PIECE.fullmatch(piece)
    return bytes.fromhex(byte[1]) if byte else piece.replace("▁", " ").encode()


@kernel
def _lay_along(
    ids: Array,
    id_offsets: Array,
    text: Array,
    text_offsets: Array,
    spelling: Array,
    spelling_offsets: Array,
    kinds: Array,
    starts: Array,
    ends: Array,
    proven: Array,
) -> None:
    for row in range(len(proven)):
        position, stop = text_offsets[row], text_offsets[row + 1]
        matches = opening = True
        for index in range(id_offsets[row], id_offsets[row + 1]):
            token = ids[index]
            first, last = spelling_offsets[token], spelling_offsets[token + 1]
            # The tokenizer may have put a space before the text, or after an added token.
            spaced = opening and first < last and spelling[first] & 255 == 32
            if spaced and position < stop and text[position] & 255 != 32:
                first += 1
            starts[index] = position
            length = min(last - first, stop - position)
            matches &= length == last - first
            for step in range(0, length, 8):
                # The shift drops the bytes beyond the token's end.
                matches &= (text[position + step] ^ spelling[first + step]) << max(64 - 8 * (length - step), 0) == 0
            position += length
            while kinds[token] == _EATS_SPACE and position < stop and text[position] & 255 in (9, 10, 13, 32):
                position += 1
            # Such a space on its own counts as part of the character after it.
            ends[index] = min(max(position, starts[index] + 1), stop)
            opening = kinds[token] != _PLAIN
        proven[row] = matches and position == stop


def mask_of(starts: Array, ends: Array, spans: Array) -> Array:
    """1 for each token that overlaps one of the spans, which is transformers' rule."""
    first = np.searchsorted(ends, spans[:, 0], side="right")
    counts = np.maximum(np.searchsorted(starts, spans[:, 1]) - first, 0)
    mask = np.zeros(len(starts), np.uint8)
    mask[ranges(first, counts)] = 1
    return mask
