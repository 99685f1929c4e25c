"""The session of a flow run that Prefect started, from a form or a schedule."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec
from prefect import get_run_logger
from prefect.context import FlowRunContext

from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.pipeline.reporter import Reporter
from tokenmill.engine.recipe import Recipe
from tokenmill.engine.storage.lease import Owner
from tokenmill.runtime.prefect import flow_runs
from tokenmill.runtime.prefect.client import name_of_server
from tokenmill.runtime.prefect.internals import flush_senders
from tokenmill.runtime.prefect.server import start_watchdog
from tokenmill.runtime.session import Session, open_session
from tokenmill.runtime.terminal import printable

SERVED_BY = "TOKENMILL_SERVED_BY"
"""The environment variable in which `ui` and `serve` name their own process."""
SETTLE_SECONDS = 300


class _RunLog(Reporter):
    def finish(self, summary: list[str]) -> None:
        get_run_logger().info("%s", printable("\n".join(summary)))


def enter_folder(folder: str | None) -> None:
    """A run keeps the folder that it was given, wherever the process that starts it runs by then."""
    try:
        os.chdir(Path(folder or ".").expanduser())
    except OSError as error:
        raise TokenmillError(
            f"Cannot start from the folder {folder}: {error.strerror}. Set the run's Folder."
        ) from None


def on_a_schedule(recipe: Recipe) -> Recipe:
    """Nobody is there to see that the input is whole, or to run the command again when the folder is free."""
    settle = SETTLE_SECONDS if recipe.settle is None else recipe.settle
    return recipe.model_copy(update={"settle": settle, "wait": True})


@contextmanager
def deployed_session(recipe: Recipe) -> Iterator[Session]:
    context = FlowRunContext.get()
    assert context and context.flow_run
    if server := os.environ.get(SERVED_BY):
        threading.Thread(target=_end_with, args=(msgspec.json.decode(server, type=Owner),), daemon=True).start()
    if context.flow_run.auto_scheduled:
        recipe = on_a_schedule(recipe)
    ours = {"id": {"any_": [str(context.flow_run.id)]}}
    failure = None
    with start_watchdog() as watchdog, flow_runs.watched(watchdog, name_of_server(str(context.client.api_url)), ours):
        try:
            with open_session(recipe, _RunLog()) as session:
                yield session
        except BaseException as error:  # The flow's own state is for Prefect to set, not for the watchdog.
            failure = error
        flush_senders()
        flow_runs.wait_until_none_open(context.client, ours)  # type: ignore[arg-type]
    if failure:
        raise failure


def _end_with(server: Owner) -> None:
    while server.is_alive() is not False:
        time.sleep(0.5)
    os.kill(os.getpid(), signal.SIGKILL)
