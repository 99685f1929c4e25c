"""What a build holds while it runs: the folder's lock, the workers and the terminal.

`tokenmill.build` opens the session before Prefect starts, so that workers load tokenizers in the meantime.
A flow that a deployment starts opens its own.
"""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from tokenmill.engine.pipeline.context import Context, open_context
from tokenmill.engine.pipeline.reporter import Reporter
from tokenmill.engine.pipeline.resolve import warm_up
from tokenmill.engine.recipe import Recipe
from tokenmill.engine.recipe.job import Job
from tokenmill.engine.recipe.urls import build_secrets
from tokenmill.runtime.workers.local import LocalWorkers, Workers


@dataclass(frozen=True)
class Session:
    context: Context
    workers: Workers


current_session: ContextVar[Session | None] = ContextVar("session", default=None)


@contextmanager
def open_session(recipe: Recipe, reporter: Reporter) -> Iterator[Session]:
    """A recipe with secrets needs a Prefect server at hand."""
    with ExitStack() as stack:
        stack.callback(reporter.close)
        secrets = _load_secrets(recipe)
        stack.callback(build_secrets.reset, build_secrets.set(secrets))
        context = stack.enter_context(open_context(recipe, reporter))
        workers = stack.enter_context(closing(_start_workers(context.job, secrets, reporter)))
        for lease in context.output.lock.leases:
            lease.when_lost = workers.close
        workers.warm(_workers_to_warm(recipe, context.known_size), warm_up, context.job)
        session = Session(context, workers)
        stack.callback(current_session.reset, current_session.set(session))
        yield session


def _workers_to_warm(recipe: Recipe, known_size: int) -> int:
    """As many as will surely get a shard, or a few if the input's size is unknown. More start when tasks queue."""
    return -(-known_size // (recipe.shard_size or 4 << 20)) or 4


def _load_secrets(recipe: Recipe) -> dict[str, str]:
    if not recipe.secret:
        return {}
    from tokenmill.runtime.prefect.client import read_secret

    return {variable: read_secret(block) for variable, block in (secret.split("=") for secret in recipe.secret)}


def _start_workers(job: Job, secrets: dict[str, str], reporter: Reporter) -> Workers:
    if not job.recipe.cluster:
        reporter.begin("Starting")
        return LocalWorkers(job.recipe.workers, environment=secrets)
    from tokenmill.runtime.workers.dask import ClusterWorkers

    workers = ClusterWorkers(job, secrets)
    reporter.begin("Starting" if workers.threads else "Waiting for the cluster's first worker")
    return workers
