"""Starts everything that a flow needs, in the order that keeps both cores busy and reports mistakes first."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

from tokenmill.engine.pipeline.reporter import Reporter
from tokenmill.engine.recipe import Recipe
from tokenmill.runtime.environment import exit_on_sigterm, privately, without_collection
from tokenmill.runtime.prefect.server import start_watchdog
from tokenmill.runtime.session import open_session


@contextmanager
def launch(recipe: Recipe, reporter: Reporter) -> Iterator[Callable[..., Any]]:
    """Open the recipe's session. Yields `run(flow, *arguments)`; import the flow inside the block."""
    with ExitStack() as stack:
        stack.enter_context(exit_on_sigterm())
        stack.enter_context(privately)
        if not recipe.secret:  # Otherwise the session has to wait for the server, which holds the secrets.
            stack.enter_context(open_session(recipe, reporter))
        watchdog = stack.enter_context(start_watchdog())
        with without_collection():
            from tokenmill.runtime.prefect.client import connect

        def run(flow: Any, *arguments: Any) -> Any:
            with connect(watchdog) as connection, open_session(recipe, reporter) if recipe.secret else nullcontext():
                return connection.run(flow, *arguments)

        yield run
