"""What a build holds while it runs: the folder's lock, the workers and the terminal.

`tokenmill.build` opens the session before Prefect starts, so that workers load tokenizers in the meantime.
A flow that a deployment starts opens its own.
"""

import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from tokenmill.engine.job import Folders, Job
from tokenmill.engine.lock import hold_folder
from tokenmill.engine.output.commit import finish_interrupted
from tokenmill.engine.output.manifest import MANIFEST
from tokenmill.engine.output.previous import REPORT, RUN, Previous
from tokenmill.engine.output.support import REJECTS
from tokenmill.engine.recipe import Recipe
from tokenmill.engine.warmup import warm_up
from tokenmill.runtime.terminal import Reporter
from tokenmill.runtime.workers import LocalWorkers, Workers


@dataclass(frozen=True)
class Session:
    job: Job
    """With the recipe as the user gave it. The flow's parameter lacks its credentials."""
    previous: Previous
    workers: Workers
    reporter: Reporter
    began: float


current_session: ContextVar[Session | None] = ContextVar("session", default=None)


@contextmanager
def open_session(recipe: Recipe, reporter: Reporter) -> Iterator[Session]:
    began = time.monotonic()
    job = Job(recipe, Folders.of(recipe))
    with ExitStack() as stack:
        stack.callback(reporter.close)
        stack.enter_context(hold_folder(job.folders, wait=recipe.wait))
        finish_interrupted(job.folders)
        previous = Previous(job.folders)
        previous.refuse_other_name(recipe.name)
        previous.refuse_foreign([MANIFEST, RUN, REPORT, REJECTS])
        workers = stack.enter_context(closing(LocalWorkers(recipe.workers)))
        workers.warm(workers.count, warm_up, job)
        reporter.begin("Starting")
        session = Session(job, previous, workers, reporter, began)
        stack.callback(current_session.reset, current_session.set(session))
        yield session
