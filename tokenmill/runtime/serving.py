"""Offers flows in Prefect's UI, and runs them in processes of their own, until it is stopped."""

import asyncio
import errno
import os
import re
import signal
import socket
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec
from prefect import Flow
from prefect.client.schemas.schedules import CronSchedule
from prefect.deployments.runner import RunnerDeployment
from prefect.runner import Runner
from prefect.settings import get_current_settings, temporary_settings
from prefect.types.entrypoint import EntrypointType
from prefect.utilities.callables import ParameterSchema
from pydantic import ValidationError

from tokenmill.engine.errors import TokenmillError
from tokenmill.engine.files import key_of
from tokenmill.engine.lease import Owner
from tokenmill.runtime import runs
from tokenmill.runtime.client import Connection, connect, name_of_server
from tokenmill.runtime.deployed import SERVED_BY
from tokenmill.runtime.forms import Form
from tokenmill.runtime.keeper import NO_TELEMETRY, Keeper
from tokenmill.runtime.server import environment, exit_on_sigterm, new_password, private_environment

DEFAULT_PORT = 4200
_SECONDS_BETWEEN_POLLS = 1
_FEW_LOGS = {"PREFECT_LOGGING_LOGGERS_PREFECT_TASK_RUNS_LEVEL": "WARNING"}
"""A line for each shard that went well would bury the rest."""


def form_deployment(flow: Flow[..., Any], form: Form) -> RunnerDeployment:
    # The server would hold the missing sources against a deployment with some values, so the form carries them.
    deployment = _deployment(flow, form.name, description=form.description)
    deployment._parameter_openapi_schema = ParameterSchema(**form.schema())
    return deployment


def scheduled_deployment(
    flow: Flow[..., Any], recipe: Path, cron: str, timezone: str, settle: str | None
) -> RunnerDeployment:
    try:
        schedule = CronSchedule(cron=cron, timezone=timezone)
    except ValidationError as error:
        if error.errors()[0]["loc"] == ("timezone",):
            raise TokenmillError(f"--timezone: {timezone!r} is unknown. Name one such as Europe/Paris.") from None
        raise TokenmillError(
            f"--cron: {cron!r} is not a schedule. Give minute, hour, day, month and weekday in quotes, such as "
            '"0 3 * * *".'
        ) from None
    # Recipes in two folders may have one name, and must not take each other's runs.
    path = str(recipe.absolute())
    name = f"{re.sub(r'[^A-Za-z0-9_-]+', '-', recipe.stem)}-{key_of(socket.gethostname(), path)[:6]}"
    return _deployment(flow, name, schedules=[schedule], parameters={"recipe_file": path, "settle": settle})


def _deployment(flow: Flow[..., Any], name: str, **settings: Any) -> RunnerDeployment:
    # By module path, so that an installed wheel needs no copy of its source.
    return RunnerDeployment.from_flow(flow, name, entrypoint_type=EntrypointType.MODULE_PATH, paused=False, **settings)


def serve(deployments: list[RunnerDeployment], *, port: int | None, at_once: int | None, greeting: str) -> None:
    with ExitStack() as stack:
        stack.enter_context(exit_on_sigterm())
        me = msgspec.json.encode(Owner.of(os.getpid())).decode()
        stack.enter_context(environment(private_environment() | NO_TELEMETRY | _FEW_LOGS | {SERVED_BY: me}))
        own_server = get_current_settings().api.url
        keeper = stack.enter_context(closing(Keeper("watch") if own_server else _start_server(port)))
        connection = stack.enter_context(connect(keeper))
        if own_server:
            access = f"The UI is at {name_of_server(get_current_settings().ui_url or own_server)}"
        else:
            # The runs' processes find the server here.
            stack.enter_context(
                environment({"PREFECT_API_URL": keeper.url, "PREFECT_API_AUTH_STRING": keeper.password})
            )
            stack.enter_context(temporary_settings({"ui_url": keeper.url.removesuffix("/api")}))
            access = f"Open {keeper.url.removesuffix('/api')}/v2/deployments\n{stack.enter_context(_shown(keeper))}"
        runner = Runner("tokenmill", query_seconds=_SECONDS_BETWEEN_POLLS, prefetch_seconds=0, limit=at_once)
        ours = {"deployment_id": {"any_": [str(runner.add_deployment(each)) for each in deployments]}}
        # On the user's server, another machine may be serving the same deployments.
        if not own_server:
            stack.enter_context(runs.watched(keeper, connection.server, ours))
        asyncio.run(_run(runner, connection, lambda: print(f"{greeting}\n{access}\nCtrl-C stops it.", flush=True)))


def _start_server(port: int | None) -> Keeper:
    password = f"tokenmill:{new_password()}"
    try:
        return Keeper("serve-ui", password=password, port=DEFAULT_PORT if port is None else port)
    except OSError as error:
        if port is None and error.errno == errno.EADDRINUSE:
            return Keeper("serve-ui", password=password)
        raise TokenmillError(f"Cannot listen on port {port}: {error.strerror}. Choose another --port.") from None


@contextmanager
def _shown(keeper: Keeper) -> Iterator[str]:
    """How to sign in. Output that is not a terminal may be a log, which must not get the password."""
    if sys.stdout.isatty():
        yield f"Password: {keeper.password}"
        return
    with tempfile.NamedTemporaryFile("w", dir=runs.host_folder(), prefix="password-") as file:
        print(keeper.password, file=file, flush=True)
        yield f"The password is in {file.name}"


async def _run(runner: Runner, connection: Connection, announce: Callable[[], None]) -> None:
    stop = asyncio.Event()
    running = asyncio.create_task(runner.start())
    while not (runner.started or running.done()):
        await asyncio.sleep(0.05)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
    announce()
    while not (stop.is_set() or running.done()):
        if connection.server == runs.EMBEDDED and (failure := connection.keeper.failure(0)):
            running.cancel()
            raise TokenmillError(f"The Prefect server stopped: {failure}.")
        with suppress(TimeoutError):
            await asyncio.wait_for(stop.wait(), 1)
    if runner.started:
        await runner.astop()
    await running
