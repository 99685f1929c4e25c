"""Encodes one shard's texts."""

import functools
from pathlib import Path

import numpy as np

from tokenmill.engine.tokenizers.card import Card
from tokenmill.engine.tokenizers.contract import Encoded, Tokenizer
from tokenmill.engine.tokenizers.references import Reference, load_reference


@functools.lru_cache(2)
def _load(folder: str, parse: bool) -> tuple[Card, Reference]:
    card = Card.read(Path(folder))
    return card, load_reference(Path(folder), card, parse=parse)


class ShardEncoder:
    audited = routed = 0

    def __init__(self, tokenizer: Tokenizer, *, parse: bool, seed: str, size: int, share: float) -> None:
        self._card, self._reference = _load(tokenizer.folder, parse)

    def encode(self, texts: list[bytes]) -> Encoded:
        controls = [control.encode() for control in self._card.controls]
        held = np.array([any(control in text for control in controls) for text in texts], bool)
        return Encoded(self._reference.encode(texts), held)

    def finish(self) -> None:
        pass
