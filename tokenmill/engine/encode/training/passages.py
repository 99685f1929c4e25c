"""The training split's text, in passages of a length that SentencePiece accepts."""

from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np

from tokenmill.engine import filters
from tokenmill.engine.core.step import StepResult
from tokenmill.engine.encode.settings import HeldOutShares
from tokenmill.engine.encode.shard import check_rejects
from tokenmill.engine.recipe.settings import Settings
from tokenmill.engine.sources import Shard
from tokenmill.engine.storage import store

# SentencePiece silently skips a sentence of over 4,192 bytes, and one that holds its mark for unknown characters.
MAX_PASSAGE_SIZE = 4_000
_UNKNOWN_MARK = "▅"


class PassageSettings(Settings, frozen=True):
    paired: bool
    on_bad_record: str
    held_out: HeldOutShares


class Saved(StepResult):
    key: str
    """In the store."""


def save(settings: Settings, content: object, size: int = 0) -> Saved:
    key = store.save_array(settings, np.frombuffer(msgspec.msgpack.encode(content, order="deterministic"), np.uint8))
    return Saved(key=key, size=size, signatures=settings.folders.signatures(store.path_of(settings, key)))


def load(settings: Settings, key: str, kind: Any) -> Any:
    return msgspec.msgpack.decode(store.load_array(settings, key, np.uint8).data, type=kind)


def read_passages(settings: PassageSettings, shard: Shard) -> Iterator[list[list[bytes]]]:
    """For each batch of records: every column's passages."""
    for records in filters.read(shard):
        check_rejects(shard, records.rejects, settings.on_bad_record)
        if shard.split not in (None, "train"):
            continue
        present = np.array([list(map(bool, column)) for column in records.columns], bool)
        if settings.paired:
            present &= present.all(axis=0)
        present &= ~settings.held_out.marks(records.columns)
        yield [_passages(column, kept.tolist()) for column, kept in zip(records.columns, present, strict=True)]


def _passages(texts: list[str], kept: list[bool]) -> list[bytes]:
    encoded = [text.replace(_UNKNOWN_MARK, " ").encode() for text, keep in zip(texts, kept, strict=True) if keep]
    if max(map(len, encoded), default=0) <= MAX_PASSAGE_SIZE:
        return encoded
    return [passage for text in encoded for passage in cut(text)]


def cut(text: bytes) -> Iterator[bytes]:
    """Cut at a space, which the trainer puts back before each sentence, or failing that between characters."""
    start = 0
    while len(text) - start > MAX_PASSAGE_SIZE:
        stop = text.rfind(b" ", start + MAX_PASSAGE_SIZE // 2, start + MAX_PASSAGE_SIZE)
        spaced = stop >= 0
        if not spaced:
            stop = start + MAX_PASSAGE_SIZE
            while text[stop] & 0xC0 == 0x80:
                stop -= 1
        yield text[start:stop]
        start = stop + spaced
    yield text[start:]
