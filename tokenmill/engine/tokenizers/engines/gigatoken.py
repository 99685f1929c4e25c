"""gigatoken, for byte-level BPE and for BPE with byte fallback."""

from importlib.metadata import version
from typing import Any

import msgspec
import numpy as np

from tokenmill.engine.core.arrays import Ragged, release_spare_memory
from tokenmill.engine.tokenizers.references import Reference

VERSION = version("gigatoken")

# Its word cache never forgets and cannot be measured, so it is made anew when the process has grown this much.
_GROWTH = 160 << 20
_BYTES_BETWEEN_LOOKS = 2 << 20
# The characters by which a byte-level vocabulary spells the 256 bytes.
_ALPHABET = [chr(code) for code in (*range(33, 127), *range(161, 173), *range(174, 324))]


class Gigatoken:
    def __init__(self, settings: bytes) -> None:
        import psutil

        self._settings, self._process = settings, psutil.Process()
        self._start()

    def _start(self) -> None:
        import gigatoken

        self._tokenizer: Any = None
        release_spare_memory()  # Or each new cache would be measured from a higher floor.
        self._tokenizer = gigatoken.Tokenizer.from_json(self._settings)
        self._resident, self._unwatched = self._process.memory_info().rss, 0

    def encode(self, texts: list[bytes]) -> Ragged:
        if self._unwatched > _BYTES_BETWEEN_LOOKS:
            self._unwatched = 0
            if self._process.memory_info().rss > self._resident + _GROWTH:
                self._start()
        layout = self._tokenizer.encode_batch(texts, parallel=False).layout
        ids = Ragged(np.asarray(layout.content.data, np.uint32), np.asarray(layout.offsets.data, np.int64))
        self._unwatched += ids.values.nbytes
        return ids


def load(reference: Reference) -> Gigatoken | None:
    spec = getattr(reference, "spec", None)
    if spec is None or spec["model"]["type"] != "BPE":
        return None
    model = spec["model"]
    if not model["byte_fallback"]:
        # It insists on a piece for every byte. The probe finds the characters that reach these made-up ones.
        spare = max(*model["vocab"].values(), *(token["id"] for token in spec["added_tokens"]), 0) + 1
        missing = [piece for piece in _ALPHABET if piece not in model["vocab"]]
        model = model | {"vocab": model["vocab"] | {piece: token for token, piece in enumerate(missing, spare)}}
    try:
        return Gigatoken(msgspec.json.encode(spec | {"model": model}))
    except (ValueError, RuntimeError):
        return None
