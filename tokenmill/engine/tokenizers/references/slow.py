"""Tokenizers that only transformers' Python code can run."""

import re
from itertools import chain, pairwise
from pathlib import Path

from transformers import AutoTokenizer

from tokenmill.engine.core.arrays import Ragged
from tokenmill.engine.tokenizers.info import TokenizerInfo


class SlowReference:
    longest = 5 << 20
    seams = None

    def __init__(self, folder: Path, info: TokenizerInfo, parse: bool) -> None:
        self._tokenizer = AutoTokenizer.from_pretrained(
            folder, local_files_only=True, trust_remote_code=info.remote_code
        )
        self._controls = {} if parse else info.controls
        self._barred = set(self._controls.values()) - {info.roles.get("unk")}

    def encode(self, texts: list[bytes]) -> Ragged:
        return Ragged.from_lists([self._encode(text.decode()) for text in texts])

    def _encode(self, text: str) -> list[int]:
        held = [control for control in self._controls if control in text and len(control) > 1]
        if not held:
            return self._tokenizer.encode(text, add_special_tokens=False, verbose=False)
        ids = self._tokenizer.encode(text, add_special_tokens=False, verbose=False, split_special_tokens=True)
        if self._barred.isdisjoint(ids):
            return ids
        # The model itself knows the string as a piece, so it is never shown the string whole.
        cuts = sorted({match.start() + 1 for control in held for match in re.finditer(re.escape(control), text)})
        parts = (text[start:end] for start, end in pairwise([0, *cuts, len(text)]))
        return list(chain.from_iterable(map(self._encode, parts)))

    def id_of(self, token: str) -> int | None:
        return self._tokenizer.get_vocab().get(token)

    def pieces(self, ids: list[int]) -> list[str]:
        return self._tokenizer.convert_ids_to_tokens(ids)


load = SlowReference
