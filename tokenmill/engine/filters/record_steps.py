"""Leaving documents out by length, by chance and by number, before they are tokenized."""

from collections.abc import Iterable, Iterator
from itertools import compress
from typing import Any

import numpy as np
import xxhash

from tokenmill.engine.core.arrays import Array
from tokenmill.engine.core.documents import as_fractions, scramble
from tokenmill.engine.sources.model import Quota, Records
from tokenmill.engine.sources.settings import Settings

_REASONS = ("", "too_few_chars", "too_many_chars", "subsample", "limit")
_TOO_SHORT, _TOO_LONG, _SUBSAMPLE, _LIMIT = range(1, len(_REASONS))


def chosen(batches: Iterable[Records], settings: Settings, quota: Quota | None) -> Iterator[Records]:
    """The batches without what the recipe leaves out, which is counted by reason."""
    if not (quota or settings.min_chars or settings.max_chars or settings.subsample):
        yield from batches
        return
    before = quota.before if quota else 0
    for records in batches:
        reasons, eligible = _judge(records, settings)
        ranks = before + np.cumsum(eligible) - eligible
        before += int(eligible.sum())
        if quota and quota.population is not None:
            drawn = permuted(ranks[eligible], quota.population, settings.seed) < quota.take
            reasons[np.flatnonzero(eligible)[~drawn]] = _SUBSAMPLE
        elif quota and before >= quota.take:
            _pass_limit(records, reasons, ranks < quota.take)
            if settings.stops_at_limit:
                _drop(records, reasons)
                del records.dropped["limit"]  # The rest is not read, so a count would depend on the batch's end.
                yield records
                return
        _drop(records, reasons)
        yield records


def count_eligible(records: Records, settings: Settings) -> int:
    """How many records count towards --limit and --sample-size."""
    return int(_judge(records, settings)[1].sum())


def _judge(records: Records, settings: Settings) -> tuple[Array, Array]:
    """By the rules that look at one record alone: why each is left out, and whether it will be a document."""
    reasons, filled = np.zeros(len(records.lines), np.int64), _has_text(records, settings)
    if settings.subsample:
        draws = [xxhash.xxh64_intdigest(_as_bytes(row), settings.seed) for row in zip(*records.columns, strict=True)]
        reasons[filled & (as_fractions(np.array(draws, np.uint64)) >= settings.subsample)] = _SUBSAMPLE
    if settings.min_chars or settings.max_chars:
        lengths = np.array([[len(text or "") for text in column] for column in records.columns], np.int64)
        lengths = lengths if settings.paired else lengths.sum(axis=0, keepdims=True)
        reasons[filled & (lengths.max(axis=0) > (settings.max_chars or np.inf))] = _TOO_LONG
        reasons[filled & (lengths.min(axis=0) < (settings.min_chars or 0))] = _TOO_SHORT
    return reasons, filled & (reasons == 0)


def _as_bytes(value: Any) -> bytes:
    """Only the strings of a record count, so that every shape of file gives the same choice."""
    if isinstance(value, dict):
        value = [value[key] for key in sorted(value)]
    if isinstance(value, tuple | list):
        return b"\0".join(filter(None, map(_as_bytes, value)))
    return value.encode() if isinstance(value, str) else b""


def _has_text(records: Records, settings: Settings) -> Array:
    """Which records the next stage will not drop as empty."""
    if not settings.fields or settings.keep_blank == "all":
        return np.ones(len(records.lines), bool)
    spaces = settings.keep_blank == "whitespace"
    columns = [[bool(text) and (spaces or not text.isspace()) for text in column] for column in records.columns]
    filled = np.array(columns, bool)
    return filled.sum(axis=0) >= (len(columns) if settings.paired else 1)


def _pass_limit(records: Records, reasons: Array, within: Array) -> None:
    """All that follows the last document within the limit is past it: blank and bad records too."""
    last = (int(records.files[within][-1]), int(records.lines[within][-1])) if within.any() else (-1, -1)
    rejects = [reject for reject in records.rejects if (reject.file, reject.line) < last]
    records.dropped["limit"] += len(records.rejects) - len(rejects)
    records.rejects = rejects
    reasons[~within] = _LIMIT


def permuted(ranks: Array, population: int, seed: int) -> Array:
    """Each rank's place in a seeded shuffle of range(population), without making the shuffle.

    A Feistel network permutes a power of four, and is applied again to whatever lands outside the range.
    """
    half = np.uint64(max(2, ((population - 1).bit_length() + 1) // 2))
    low = (np.uint64(1) << half) - np.uint64(1)
    keys = scramble(scramble(np.full(8, seed, np.uint64)) + np.arange(8, dtype=np.uint64))
    places, outside = ranks.astype(np.uint64), np.ones(len(ranks), bool)
    while outside.any():
        left, right = places[outside] >> half, places[outside] & low
        for key in keys:
            left, right = right, left ^ (scramble(right ^ key) & low)
        places[outside] = left << half | right
        outside &= (places >= population) & (ranks < population)
    return places


def _drop(records: Records, reasons: Array) -> None:
    records.dropped.update({_REASONS[code]: int(count) for code, count in enumerate(np.bincount(reasons)) if code})
    kept = reasons == 0
    records.columns = [list(compress(column, kept.tolist())) for column in records.columns]
    records.files, records.lines = records.files[kept], records.lines[kept]
