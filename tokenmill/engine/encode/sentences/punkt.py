"""Punkt's parameters, NLTK's or trained. They go into the store, whose key then names them in the tokens' key."""

import functools
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from itertools import accumulate, takewhile
from typing import Any

import msgspec
import numpy as np
import xxhash

from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.core.step import StepResult, step
from tokenmill.engine.recipe.job import Job
from tokenmill.engine.recipe.languages import PUNKT_NAMES
from tokenmill.engine.recipe.settings import Settings
from tokenmill.engine.sources import Shard
from tokenmill.engine.storage import store

SAMPLE_SIZE = 4_000_000
"""Bytes of text to train on: about as much as NLTK's own models saw."""


class Saved(StepResult):
    key: str
    """In the store."""


class _Parameters(msgspec.Struct):
    abbrev_types: set[str]
    collocations: set[tuple[str, str]]
    sent_starters: set[str]
    ortho_context: dict[str, int]


def _save(job: Job, content: object) -> Saved:
    key = store.save_array(job, np.frombuffer(msgspec.msgpack.encode(content, order="deterministic"), np.uint8))
    return Saved(key=key, signatures=job.folders.signatures(store.path_of(job, key)))


def _load(job: Job, key: str, kind: Any) -> Any:
    return msgspec.msgpack.decode(store.load_array(job, key, np.uint8).data, type=kind)


def _save_parameters(job: Job, found: Any) -> Saved:
    return _save(
        job, _Parameters(found.abbrev_types, found.collocations, found.sent_starters, dict(found.ortho_context))
    )


@step("download", scope="never")
def pretrained(job: Job) -> Saved:
    import nltk.data
    from nltk.tokenize.punkt import load_punkt_params

    code = job.recipe.language
    if code not in PUNKT_NAMES:
        raise TokenmillError(
            f"NLTK has no Punkt model for --language {code}, only for {', '.join(PUNKT_NAMES)}. "
            "Add --train-punkt, or use --splitter sentencex."
        )
    try:
        return _save_parameters(job, load_punkt_params(nltk.data.find(f"tokenizers/punkt_tab/{PUNKT_NAMES[code]}/")))
    except LookupError:
        raise TokenmillError(
            f"NLTK's Punkt model for {PUNKT_NAMES[code]} is not installed. Run `python -m nltk.downloader punkt_tab`, "
            "or point $NLTK_DATA at a folder that holds tokenizers/punkt_tab, or add --train-punkt."
        ) from None


def _lowest(batches: Iterable[list[bytes]]) -> list[bytes]:
    """The distinct passages with the lowest hashes that fill the sample. It is the same however they are batched."""
    kept: list[bytes] = []
    bound = 1 << 64
    for batch in batches:
        if fresh := [passage for passage in batch if xxhash.xxh3_64_intdigest(passage) < bound]:
            kept = sorted({*kept, *fresh}, key=xxhash.xxh3_64_intdigest)
            # One passage goes over the size, so that the sample shows where it was cut off.
            count = len(list(takewhile(SAMPLE_SIZE.__gt__, accumulate(map(len, kept))))) + 1
            if count <= len(kept):
                kept, bound = kept[:count], xxhash.xxh3_64_intdigest(kept[count - 1])
    return kept


@step("train")
def sample_shard(job: Job, shard: Shard) -> Saved:
    from tokenmill.engine.encode.training.passages import read_passages

    # Held-out documents count too, or a new split would change the sentences and tokenize everything again.
    whole = replace(job, recipe=job.recipe.model_copy(update={"validation": 0, "test": 0}))
    return _save(job, _lowest(column for columns in read_passages(whole, shard) for column in columns))


@step("train")
def train(job: Job, samples: list[str]) -> Saved:
    return _train_on(job, _lowest(_load(job, key, list[bytes]) for key in samples))


def _train_on(job: Job, passages: Iterable[bytes]) -> Saved:
    from nltk.tokenize.punkt import PunktTrainer

    trainer = PunktTrainer()
    trainer.train(b"\n\n".join(passages).decode())
    return _save_parameters(job, trainer.get_params())


def with_punkt(job: Job, texts: Iterable[str] = ()) -> Job:
    """A job that can split sentences, outside a build. If it trains Punkt, `texts` stand in for the corpus."""
    if job.recipe.splitter != "punkt":
        return job
    if not job.recipe.train_punkt:
        return replace(job, punkt=pretrained(job).key)
    return replace(job, punkt=_train_on(job, _lowest([[text[:4000].encode() for text in texts]])).key)


@functools.lru_cache(1)
def tokenizer_of(settings: Settings, key: str) -> Any:
    from nltk.tokenize.punkt import PunktParameters, PunktSentenceTokenizer

    saved, parameters = _load(settings, key, _Parameters), PunktParameters()
    # A Counter, since NLTK's defaultdict would grow by every new word that it is asked about.
    vars(parameters).update(msgspec.structs.asdict(saved), ortho_context=Counter(saved.ortho_context))
    return PunktSentenceTokenizer(parameters)
