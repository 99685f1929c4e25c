"""Getting the tokenizers ready, which workers start on while Prefect is still starting."""

from pathlib import Path

import numpy as np

from tokenmill.engine import tokenizers
from tokenmill.engine.core.arrays import gather
from tokenmill.engine.core.step import StepResult
from tokenmill.engine.recipe.job import Job


class Resolved(StepResult):
    tokenizers: tuple[tokenizers.Tokenizer, ...]


def resolve_tokenizers(job: Job, began: float) -> Resolved:
    found = tokenizers.resolve(job)
    # Warming up may have done the work a moment ago, so only its age tells whether an earlier build did.
    return Resolved(tokenizers=found, reused=all(Path(each.folder).stat().st_mtime < began for each in found))


def warm_up(job: Job) -> None:
    # Numba's first call in a process costs far more than any later one.
    gather(np.zeros(1, "<u2"), np.zeros(1, np.int64), np.ones(1, np.int64))
    for tokenizer in () if job.recipe.trained_columns else tokenizers.resolve(job):
        tokenizers.warm(tokenizer, parse=job.recipe.parses_controls)
