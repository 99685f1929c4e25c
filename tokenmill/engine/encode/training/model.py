"""Train one SentencePiece model, and copy it to where the user wants it."""

import io
import re
from collections.abc import Iterator, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

from tokenmill.engine.core.disk import read_checked
from tokenmill.engine.core.errors import StaleStateError, TokenmillError
from tokenmill.engine.core.files import checksum, encode_checked, write_atomically
from tokenmill.engine.core.step import StepResult, step
from tokenmill.engine.encode.training.sampling import PassageSampleSettings, draw_sample
from tokenmill.engine.recipe import Recipe
from tokenmill.engine.recipe.job import Folders, Job
from tokenmill.engine.recipe.training import DEFAULT_VOCAB_SIZE, RESERVED_PIECES
from tokenmill.engine.storage import cache

MEMORY = 600_000_000
"""What the trainer may use."""
_RECORD = "models"
"""Lists the checksums of those that `publish` has written."""


class Trained(StepResult):
    path: str
    """From the cache folder. The file is named for the checksum of its content."""
    pieces: int
    passages: int


class ModelSettings(PassageSampleSettings, frozen=True):
    options: dict[str, Any]
    trainer_version: str


def model_settings(job: Job, columns: tuple[int, ...]) -> ModelSettings:
    options = _trainer_options(job.recipe, columns)
    return ModelSettings.of(
        job, columns=columns, memory=MEMORY, options=options, trainer_version=version("sentencepiece")
    )


def _trainer_options(recipe: Recipe, columns: tuple[int, ...]) -> dict[str, Any]:
    languages = [f"<{source.language}>" for source in recipe.sources if source.language]
    controls = dict.fromkeys(recipe.control_symbol + languages)
    own_size = recipe.target_vocab_size if columns == (1,) else None
    return {
        "model_type": recipe.model_type,
        "vocab_size": own_size or recipe.vocab_size or DEFAULT_VOCAB_SIZE,
        "hard_vocab_limit": False,
        "character_coverage": recipe.coverage,
        "pad_id": RESERVED_PIECES.index("<pad>"),
        "control_symbols": [symbol for symbol in controls if symbol not in (*recipe.user_symbol, *RESERVED_PIECES)],
        "user_defined_symbols": recipe.user_symbol,
        "byte_fallback": recipe.byte_fallback,
        "split_digits": recipe.split_digits,
        "split_by_whitespace": recipe.split_by_whitespace,
        "normalization_rule_name": "nmt_nfkc" if recipe.normalize else "identity",
        "remove_extra_whitespaces": False,
        # Unigram's scores depend on the order in which threads add them up.
        "num_threads": 1,
    }


@step("train")
def train_model(settings: ModelSettings, samples: list[str]) -> Trained:
    import sentencepiece

    passages = draw_sample(settings, samples)
    count, size = len(passages), sum(map(len, passages))
    if not passages:
        raise TokenmillError("The training split has no text to train a tokenizer on. Check the sources and --field.")
    written = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=_draining(passages), model_writer=written, minloglevel=2, **settings.options
        )
    except (RuntimeError, ValueError) as error:
        raise TokenmillError(_explain(str(error))) from None
    model = written.getvalue()
    name = f"training/v1/{checksum(model)}.model"
    write_atomically(path := settings.folders.cache / name, model, durable=True)
    pieces = sentencepiece.SentencePieceProcessor(model_proto=model).get_piece_size()
    return Trained(path=name, pieces=pieces, passages=count, size=size, signatures=settings.folders.signatures(path))


def _draining(passages: list[bytes]) -> Iterator[bytes]:
    """The trainer keeps copies, so each passage is let go as it is handed over."""
    while passages:
        yield passages.pop()


def _explain(error: str) -> str:
    if needed := re.search(r"smaller than required_chars\. \d+ vs (\d+)", error):
        return (
            f"The text's characters and the special pieces alone need {needed[1]} pieces. "
            "Raise --vocab-size, lower --coverage, or add --no-byte-fallback."
        )
    return f"SentencePiece cannot train on this text: {error[:400]}"


def is_foreign(folders: Folders, path: Path) -> bool:
    """Whether there is a file at `path` that `publish` did not put there."""
    return path.exists() and checksum(path.read_bytes()) not in _published(folders)


def check_not_overwriting(folders: Folders, paths: list[Path]) -> None:
    for path in paths:
        if is_foreign(folders, path):
            raise TokenmillError(f"{path} is in the way, and tokenmill did not write it. Move it, or change --out.")


def publish(folders: Folders, models: Mapping[Path, Path]) -> None:
    """Copy each model from the cache to its path, unless it is there: others may be reading it."""
    for path, cached in models.items():
        model = cached.read_bytes()
        if checksum(model) != cached.stem:
            cache.discard(cached)
            raise StaleStateError("a trained model was damaged")
        if not path.exists() or path.read_bytes() != model:
            record = encode_checked([*_published(folders), cached.stem])
            write_atomically(folders.private / _RECORD, record.encode(), durable=True)
            write_atomically(path, model, durable=True)


def _published(folders: Folders) -> list[str]:
    return read_checked(folders.private / _RECORD, list[str]) or []
