"""UTF-8 bytes as ids."""

import codecs
import sys
from pathlib import Path

import numpy as np

from tokenmill.engine.core.arrays import Ragged
from tokenmill.engine.tokenizers.info import TokenizerInfo

_MARKERS = {"pad": 256, "bos": 257, "eos": 258}
_NAMES = {f"<{role}>": token for role, token in _MARKERS.items()}


def describe(*, markers: bool) -> TokenizerInfo:
    roles = _MARKERS if markers else {}
    return TokenizerInfo(kind="bytes", vocab_size=256 + len(roles), highest_id=255 + len(roles), roles=roles)


class BytesReference:
    longest = sys.maxsize
    seams = None

    def encode(self, texts: list[bytes]) -> Ragged:
        joined = Ragged.from_bytes(texts)
        return Ragged(joined.values.astype(np.uint32), joined.offsets)

    def id_of(self, token: str) -> int | None:
        return ord(token) if len(token) == 1 and token.isascii() else _NAMES.get(token)

    def pieces(self, ids: list[int]) -> list[str]:
        names = {token: name for name, token in _NAMES.items()}
        return join_characters([names[token].encode() if token in names else bytes([token]) for token in ids])


def join_characters(pieces: list[bytes]) -> list[str]:
    """Decode each piece. A character that spans several shows with the last of them."""
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    return [decoder.decode(piece, final=index == len(pieces)) for index, piece in enumerate(pieces, 1)]


def load(folder: Path, info: TokenizerInfo, parse: bool) -> BytesReference:
    return BytesReference()
