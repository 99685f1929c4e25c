"""What the stages of one run share."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeVar

from tokenmill.engine.core.errors import StaleStateError, TokenmillError
from tokenmill.engine.core.ledger import Ledger
from tokenmill.engine.core.runner import InlineRunner, Runner
from tokenmill.engine.output.folder import OutputFolder, open_output
from tokenmill.engine.pipeline.reporter import Reporter
from tokenmill.engine.recipe import Recipe
from tokenmill.engine.recipe.job import Folders, Job
from tokenmill.engine.recipe.urls import build_secrets
from tokenmill.engine.sources.listing.source import check_sources, without_own_output
from tokenmill.engine.storage.cache import Cache, in_use

Result = TypeVar("Result")
_MAX_PASSES = 6


@dataclass
class Context:
    job: Job
    """Gains its tokenizers as the stages find them. Its recipe is the user's, with any credentials."""
    output: OutputFolder
    cache: Cache
    runner: Runner
    reporter: Reporter
    began: float
    known_size: int
    """Of the local files that the recipe names outright."""
    ledger: Ledger = field(default_factory=Ledger)
    """What the stages after tokenizing drop, repeat and write."""
    notes: list[str] = field(default_factory=list)
    """Lines for the summary."""

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.began

    def run_with_restarts(self, stages: Callable[["Context"], Result]) -> Result:
        """Go through the stages, and again whenever something that they relied on turns out wrong."""
        for _ in range(_MAX_PASSES):
            try:
                return stages(self)
            except Exception as error:
                self.runner.end_pass()
                if not isinstance(error, StaleStateError):
                    raise
                self.reporter.warn(f"Going through the stages again: {error}")
                self.ledger, self.notes, reason = Ledger(), [], str(error)
        raise TokenmillError(f"Gave up after {_MAX_PASSES} tries: {reason}.")


@contextmanager
def open_context(recipe: Recipe, reporter: Reporter) -> Iterator[Context]:
    """Refuse what shows at once, then hold the output folder and the cache. The runner is the inline one."""
    began, recipe = time.monotonic(), without_own_output(recipe)
    job = Job(recipe, Folders.of(recipe))
    known_size = check_sources(job)
    with open_output(job.folders, wait=recipe.wait, secrets=build_secrets.get({})) as opened:
        output = opened.for_build(recipe.name)
        with in_use(output.folders, recipe) as cache:
            job, runner = Job(recipe, output.folders), InlineRunner(cache.pin)
            try:
                yield Context(job, output, cache, runner, reporter, began, known_size)
            except Exception:
                output.lock.confirm()  # A lost lease stops the workers, and explains any failure.
                raise
            finally:
                runner.stopping.set()
