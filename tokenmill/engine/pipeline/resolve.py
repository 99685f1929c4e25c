"""Fetch and probe the tokenizers, once a build. Counts as part of the download stage."""

import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from tokenmill.engine import tokenizers
from tokenmill.engine.core.arrays import gather
from tokenmill.engine.core.step import StepResult, step
from tokenmill.engine.core.tokenizer import Tokenizer
from tokenmill.engine.encode.chat import with_template
from tokenmill.engine.encode.chat.dates import keep_date
from tokenmill.engine.formats import format_of
from tokenmill.engine.output.support import tokenizer_folders
from tokenmill.engine.pipeline.context import Context
from tokenmill.engine.recipe.job import Job


class Resolved(StepResult):
    tokenizers: tuple[Tokenizer, ...]


@step("download", scope="never")
def resolve_tokenizers(job: Job, began: float) -> Resolved:
    found = tokenizers.resolve(job)
    # Warming up may have done the work a moment ago, so only its age tells whether an earlier build did.
    reused = all(Path(tokenizer.folder).stat().st_mtime < began for tokenizer in found)
    signatures = job.folders.signatures(*(Path(tokenizer.folder) for tokenizer in found))
    return Resolved(tokenizers=found, reused=reused, signatures=signatures)


def resolve(context: Context) -> None:
    found = context.runner.run(resolve_tokenizers.call("tokenizer", context.job, time.time() - context.seconds))
    context.job = with_tokenizers(context.job, found.tokenizers, context.notes)
    context.output.previous.check_not_overwriting(tokenizer_paths(context.job))
    if day := context.job.recipe.chat_date:
        keep_date(context.job.folders, day)


def warm_up(job: Job) -> None:
    """What workers start on while Prefect is still starting."""
    # Numba's first call in a process costs far more than any later one.
    gather(np.zeros(1, "<u2"), np.zeros(1, np.int64), np.ones(1, np.int64))
    for tokenizer in () if job.recipe.trained_columns else tokenizers.resolve(job):
        tokenizers.warm(tokenizer, parse=job.recipe.parses_controls)


def with_tokenizers(job: Job, found: tuple[Tokenizer, ...], notes: list[str]) -> Job:
    """Also refuses at once what the tokenizers rule out."""
    job = replace(job, tokenizers=found)
    notes += dict.fromkeys(note for tokenizer in found for note in tokenizer.notes)
    format_of(job)  # Refuses ids that the format cannot hold.
    return with_template(job) if job.recipe.chat else job


def tokenizer_paths(job: Job) -> Iterator[str]:
    """Where the tokenizers' files will lie, from the manifest's folder."""
    names = tokenizer_folders(job)
    for tokenizer in job.tokenizers:
        folder, name = Path(tokenizer.folder), names[tokenizer.fingerprint]
        yield from (f"{name}/{path.relative_to(folder)}" for path in sorted(folder.rglob("*")) if path.is_file())
        if job.chat_template:
            yield f"{name}/chat_template.jinja"
