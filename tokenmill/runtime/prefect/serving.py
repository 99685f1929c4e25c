"""Offers flows in Prefect's UI, and runs them in processes of their own, until it is stopped."""

import asyncio
import errno
import os
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress

import httpx
import msgspec
from prefect.runner import Runner
from prefect.settings import get_current_settings, temporary_settings

from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.storage.lease import Owner
from tokenmill.runtime.deployed import SERVED_BY
from tokenmill.runtime.environment import environment, exit_on_sigterm, private_environment
from tokenmill.runtime.prefect import flow_runs
from tokenmill.runtime.prefect.client import Connection, connect, name_of_server
from tokenmill.runtime.prefect.deployments import Deployment, cancel_unclaimed_forms
from tokenmill.runtime.prefect.server import new_password
from tokenmill.runtime.prefect.watchdog import NO_TELEMETRY, Watchdog

DEFAULT_PORT = 4200
_SECONDS_BETWEEN_POLLS = 1
_FEW_LOGS = {"PREFECT_LOGGING_LOGGERS_PREFECT_TASK_RUNS_LEVEL": "WARNING"}
"""A line for each shard that went well would bury the rest."""


def serve(deployments: list[Deployment], *, port: int | None, at_once: int | None, greeting: str) -> None:
    with ExitStack() as stack:
        stack.enter_context(exit_on_sigterm())
        me = msgspec.json.encode(Owner.of(os.getpid())).decode()
        stack.enter_context(environment(private_environment() | NO_TELEMETRY | _FEW_LOGS | {SERVED_BY: me}))
        own_server = get_current_settings().api.url
        watchdog = stack.enter_context(closing(Watchdog("watch") if own_server else _start_server(port)))
        connection = stack.enter_context(connect(watchdog))
        if own_server:
            access = f"The UI is at {name_of_server(get_current_settings().ui_url or own_server)}"
        else:
            # The runs' processes find the server here.
            stack.enter_context(
                environment({"PREFECT_API_URL": watchdog.url, "PREFECT_API_AUTH_STRING": watchdog.password})
            )
            stack.enter_context(temporary_settings({"ui_url": watchdog.url.removesuffix("/api")}))
            access = f"Open {watchdog.url.removesuffix('/api')}/v2/deployments\n{stack.enter_context(_shown(watchdog))}"
        runner = Runner("tokenmill", query_seconds=_SECONDS_BETWEEN_POLLS, prefetch_seconds=0, limit=at_once)
        registered = [str(deployment.register(runner, connection.client)) for deployment in deployments]
        # On the user's server, another machine may be serving the same deployments.
        if not own_server:
            stack.enter_context(flow_runs.watched(watchdog, connection.server, {"deployment_id": {"any_": registered}}))
            cancel_unclaimed_forms(connection.client)
        without_forms = not own_server and all(deployment.cron for deployment in deployments)
        asyncio.run(_run(runner, connection, f"{greeting}\n{access}\nCtrl-C stops it.", without_forms))


def _start_server(port: int | None) -> Watchdog:
    password = f"tokenmill:{new_password()}"
    try:
        return Watchdog("serve-ui", password=password, port=DEFAULT_PORT if port is None else port)
    except OSError as error:
        if port is None and error.errno == errno.EADDRINUSE:
            return Watchdog("serve-ui", password=password)
        raise TokenmillError(f"Cannot listen on port {port}: {error.strerror}. Choose another --port.") from None


@contextmanager
def _shown(watchdog: Watchdog) -> Iterator[str]:
    """How to sign in. Output that is not a terminal may be a log, which must not get the password."""
    if sys.stdout.isatty():
        yield f"Password: {watchdog.password}"
        return
    with tempfile.NamedTemporaryFile("w", dir=flow_runs.host_folder(), prefix="password-") as file:
        print(watchdog.password, file=file, flush=True)
        yield f"The password is in {file.name}"


async def _run(runner: Runner, connection: Connection, greeting: str, without_forms: bool) -> None:
    stop = asyncio.Event()
    running = asyncio.create_task(runner.start())
    while not (runner.started or running.done()):
        await asyncio.sleep(0.05)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
    print(greeting, flush=True)
    while not (stop.is_set() or running.done()):
        if connection.server == flow_runs.EMBEDDED and (failure := connection.watchdog.failure(0)):
            running.cancel()
            raise TokenmillError(f"The Prefect server stopped: {failure}.")
        if without_forms:  # The UI still shows those of an earlier `tokenmill ui`.
            with suppress(httpx.HTTPError):
                await asyncio.to_thread(cancel_unclaimed_forms, connection.client)
        with suppress(TimeoutError):
            await asyncio.wait_for(stop.wait(), 1)
    if runner.started:
        await runner.astop()
    await running
