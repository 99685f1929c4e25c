"""Fetch and probe the tokenizers, once a build. Counts as part of the download stage."""

import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from tokenmill.engine.core.arrays import gather
from tokenmill.engine.core.step import StepResult, step
from tokenmill.engine.core.tokenizer import Tokenizer
from tokenmill.engine.encode.chat.dates import keep_date
from tokenmill.engine.encode.units import unit_kind
from tokenmill.engine.formats.base import Format
from tokenmill.engine.output.support import tokenizer_folders
from tokenmill.engine.pipeline.context import Context
from tokenmill.engine.recipe.job import Job
from tokenmill.engine.tokenizers.encoder import Encoder
from tokenmill.engine.tokenizers.resolving import resolve_columns
from tokenmill.engine.tokenizers.settings import TokenizerSettings, settings_by_column


class Resolved(StepResult):
    tokenizers: tuple[Tokenizer, ...]


@step("download", scope="never")
def resolve_tokenizers(columns: list[TokenizerSettings], began: float) -> Resolved:
    found = resolve_columns(columns)
    # Warming up may have done the work a moment ago, so only its age tells whether an earlier build did.
    reused = all(Path(tokenizer.folder).stat().st_mtime < began for tokenizer in found)
    signatures = columns[0].folders.signatures(*(Path(tokenizer.folder) for tokenizer in found))
    return Resolved(tokenizers=found, reused=reused, signatures=signatures)


def resolve(context: Context) -> None:
    began = time.time() - context.seconds
    found = context.runner.run(resolve_tokenizers.call("tokenizer", settings_by_column(context.job), began))
    context.job = with_tokenizers(context.job, found.tokenizers, context.notes)
    context.output.previous.check_not_overwriting(tokenizer_paths(context.job))
    if day := context.job.recipe.chat_date:
        keep_date(context.job.folders, day)


def warm_up(job: Job) -> None:
    """What workers start on while Prefect is still starting."""
    # Numba's first call in a process costs far more than any later one.
    gather(np.zeros(1, "<u2"), np.zeros(1, np.int64), np.ones(1, np.int64))
    for tokenizer in () if job.recipe.trained_columns else resolve_columns(settings_by_column(job)):
        Encoder(tokenizer, parse=job.recipe.parses_controls).encode([b"Ready."])


def with_tokenizers(job: Job, found: tuple[Tokenizer, ...], notes: list[str]) -> Job:
    """Also refuses at once what the tokenizers rule out."""
    job = replace(job, tokenizers=found)
    notes += dict.fromkeys(note for tokenizer in found for note in tokenizer.notes)
    Format.of(job)  # Refuses ids that the format cannot hold.
    return unit_kind(job.recipe).prepare(job)


def tokenizer_paths(job: Job) -> Iterator[str]:
    """Where the tokenizers' files will lie, from the manifest's folder."""
    names = tokenizer_folders(job.tokenizers)
    for tokenizer in job.tokenizers:
        folder, name = Path(tokenizer.folder), names[tokenizer.fingerprint]
        yield from (f"{name}/{path.relative_to(folder)}" for path in sorted(folder.rglob("*")) if path.is_file())
        if job.chat_template:
            yield f"{name}/chat_template.jinja"
