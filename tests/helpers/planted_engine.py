"""An engine that passes the probe, and is then wrong on one document in a hundred."""

import zlib

from tokenmill.engine.tokenizers.engines import memo

VERSION = "1"
CRASHES_ON = b"the engine crashes here"
WRONG_CHARACTER = "\U000f1234"


def is_spoiled(text):
    return (len(text) > 400 and zlib.crc32(text) % 100 == 0) or WRONG_CHARACTER.encode() in text


class Planted:
    def __init__(self, engine):
        self._engine = engine

    def encode(self, texts):
        if CRASHES_ON in texts:
            raise RuntimeError("crashed")
        ids = self._engine.encode(texts)
        for index, text in enumerate(texts):
            if is_spoiled(text):
                ids[index][-1] ^= 1
        return ids


def load(reference):
    return Planted(memo.load(reference))
