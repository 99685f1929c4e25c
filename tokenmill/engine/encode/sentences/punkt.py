"""Punkt's parameters, NLTK's or trained. They go into the store, whose key then names them in the tokens' key."""

import functools
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from importlib.metadata import version
from itertools import accumulate
from typing import Any, Self

import msgspec
import xxhash

from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.core.step import step
from tokenmill.engine.encode.training.passages import PassageSettings, Saved, load, read_passages, save
from tokenmill.engine.recipe.job import Job
from tokenmill.engine.recipe.languages import PUNKT_NAMES
from tokenmill.engine.recipe.settings import Settings
from tokenmill.engine.sources import Shard

SAMPLE_SIZE = 4_000_000
"""Bytes of text to train on: about as much as NLTK's own models saw."""


class PunktSettings(Settings, frozen=True):
    nltk_version: str

    @classmethod
    def of(cls, job: Job, /, **derived: Any) -> Self:
        return super().of(job, nltk_version=version("nltk"))


class _Parameters(msgspec.Struct):
    abbrev_types: set[str]
    collocations: set[tuple[str, str]]
    sent_starters: set[str]
    ortho_context: dict[str, int]


def _save_parameters(settings: Settings, found: Any) -> Saved:
    parameters = _Parameters(found.abbrev_types, found.collocations, found.sent_starters, dict(found.ortho_context))
    return save(settings, parameters)


@step("download", scope="never")
def load_pretrained(settings: PunktSettings, language: str) -> Saved:
    import nltk.data
    from nltk.tokenize.punkt import load_punkt_params

    if language not in PUNKT_NAMES:
        raise TokenmillError(
            f"NLTK has no Punkt model for --language {language}, only for {', '.join(PUNKT_NAMES)}. "
            "Add --train-punkt, or use --splitter sentencex."
        )
    name = PUNKT_NAMES[language]
    try:
        return _save_parameters(settings, load_punkt_params(nltk.data.find(f"tokenizers/punkt_tab/{name}/")))
    except LookupError:
        raise TokenmillError(
            f"NLTK's Punkt model for {name} is not installed. Run `python -m nltk.downloader punkt_tab`, "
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
            count = bisect_left(list(accumulate(map(len, kept))), SAMPLE_SIZE) + 1
            if count <= len(kept):
                kept, bound = kept[:count], xxhash.xxh3_64_intdigest(kept[count - 1])
    return kept


@step("train")
def sample_for_punkt(settings: PassageSettings, shard: Shard) -> Saved:
    return save(settings, _lowest(column for columns in read_passages(settings, shard) for column in columns))


@step("train")
def train_punkt(settings: PunktSettings, samples: list[str]) -> Saved:
    return _train_on(settings, (load(settings, key, list[bytes]) for key in samples))


def _train_on(settings: PunktSettings, batches: Iterable[list[bytes]]) -> Saved:
    from nltk.tokenize.punkt import PunktTrainer

    trainer = PunktTrainer()
    trainer.train(b"\n\n".join(_lowest(batches)).decode())
    return _save_parameters(settings, trainer.get_params())


def with_punkt(job: Job, texts: Iterable[str] = ()) -> Job:
    """A job that can split sentences, outside a build. If it trains Punkt, `texts` stand in for the corpus."""
    if job.recipe.splitter != "punkt":
        return job
    if not job.recipe.train_punkt:
        return replace(job, punkt=load_pretrained(PunktSettings.of(job), job.recipe.language).key)
    return replace(job, punkt=_train_on(PunktSettings.of(job), [[text[:4000].encode() for text in texts]]).key)


@functools.lru_cache(1)
def tokenizer_of(settings: Settings, key: str) -> Any:
    from nltk.tokenize.punkt import PunktParameters, PunktSentenceTokenizer

    saved, parameters = load(settings, key, _Parameters), PunktParameters()
    # A Counter, since NLTK's defaultdict would grow by every new word that it is asked about.
    vars(parameters).update(msgspec.structs.asdict(saved), ortho_context=Counter(saved.ortho_context))
    return PunktSentenceTokenizer(parameters)
