"""Gives a flow run the context in which the engine's drivers use Prefect."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace

from tokenmill.engine.pipeline.context import Context
from tokenmill.engine.recipe import Recipe
from tokenmill.runtime.deployed import deployed_session
from tokenmill.runtime.session import current_session
from tokenmill.tasks.artifacts import ArtifactReporter
from tokenmill.tasks.runner import PrefectRunner


@contextmanager
def flow_context(recipe: Recipe) -> Iterator[Context]:
    with ExitStack() as stack:
        session = current_session.get() or stack.enter_context(deployed_session(recipe))
        # Prefect waits for its task threads, and they for the workers.
        workers, context = stack.enter_context(closing(session.workers)), session.context
        runner = PrefectRunner(workers, context.job.folders, context.cache.pin)
        stack.callback(lambda: runner.stopping.set())
        yield replace(context, runner=runner, reporter=ArtifactReporter(context.reporter))
