"""Runs a flow against the build's Prefect server: quietly, and with every task run recorded by the end."""

import copy
import logging
import os
import secrets
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from importlib import import_module
from typing import Any, TypeVar, cast

import httpx
from prefect import Flow
from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.context import SyncClientContext
from prefect.settings import get_current_settings, temporary_settings

from tokenmill import __version__
from tokenmill.engine.core.errors import TokenmillError
from tokenmill.runtime.environment import Shared
from tokenmill.runtime.prefect import flow_runs
from tokenmill.runtime.prefect.internals import INTERNAL_LOGGER, flush_senders
from tokenmill.runtime.prefect.server import in_a_run
from tokenmill.runtime.prefect.task_runner import ShardRunner
from tokenmill.runtime.prefect.watchdog import Watchdog

Result = TypeVar("Result")

# Prefect would import these only once the server has answered, instead of while it starts.
for _module in ("fastapi.encoders", "prefect.flow_engine", "prefect.task_engine"):
    import_module(_module)

_SECONDS_BEFORE_TRYING_AGAIN = 60
_quiet: ContextVar[bool] = ContextVar("quiet", default=False)


@dataclass(frozen=True)
class Connection:
    client: SyncPrefectClient
    watchdog: Watchdog
    server: str
    """Names the server in notes and messages."""

    def run(self, flow: Flow[..., Result], *arguments: Any) -> Result:
        # The flow run's id is known only once it exists, so its version is what tells it from others.
        flow, runner = copy.copy(flow), ShardRunner()
        flow.version, flow.task_runner = f"{__version__}+{secrets.token_hex(6)}", runner  # type: ignore[assignment]
        ours = {"flow_version": {"any_": [flow.version]}}
        with flow_runs.watched(self.watchdog, self.server, ours):
            try:
                result = flow(*arguments)
            except httpx.HTTPError:
                raise
            except BaseException as error:
                failure = error
            else:
                self._complete_record(ours, runner)
                return result
            self._complete_record(ours, runner)
        raise failure

    def _complete_record(self, ours: flow_runs.Filter, runner: ShardRunner) -> None:
        """A server may drop events, or be far behind with them. Those task runs get the states that they ended in."""
        with suppress(httpx.HTTPStatusError):  # Such as a rate limit, which must not hide how the build ended.
            if not flow_runs.wait_until_recorded(self.client, ours, runner.started):
                flow_runs.end_task_runs(self.client, ours, lambda task_run: runner.failed.get(task_run, "COMPLETED"))
            flow_runs.close_runs(self.client, ours)


@contextmanager
def connect(watchdog: Watchdog) -> Iterator[Connection]:
    """Within this block, Prefect's settings name the server. A failure to reach it is a TokenmillError."""
    with _explained_by(watchdog), ExitStack() as stack:
        url = get_current_settings().api.url or os.environ.get("PREFECT_API_URL")
        nested = in_a_run() or SyncClientContext.get() is not None
        embedded = not url and not nested
        if not nested:
            stack.enter_context(temporary_settings(_settings_for(watchdog if embedded else None, url)))
            stack.callback(_quiet.reset, _quiet.set(True))
            stack.enter_context(_silencer)
        server = flow_runs.EMBEDDED if embedded else name_of_server(url or "ephemeral")
        try:
            hooks = None if nested else {"event_hooks": _Breaker(watchdog if embedded else None).hooks}
            # Given to the context, the hooks would make every task build two clients of its own, TLS and all.
            client = get_client(httpx_settings=hooks, sync_client=True)
            stack.enter_context(SyncClientContext.get() or SyncClientContext.model_construct(client=client))
            client.hello()
        except (httpx.HTTPError, httpx.InvalidURL, RuntimeError) as error:
            raise TokenmillError(_unreachable(watchdog if embedded else None, server, error)) from None
        if not nested:
            stack.enter_context(_senders)
        flow_runs.close_dead_runs(client, server)
        try:
            yield Connection(client, watchdog, server)
        except httpx.HTTPError as error:
            raise TokenmillError(
                f"Lost the Prefect server ({server}): {_cause(error)}. "
                "Finished work is kept, so run the same command again."
            ) from None


@contextmanager
def _explained_by(watchdog: Watchdog) -> Iterator[None]:
    try:
        yield
    except Exception:
        if explanation := watchdog.explanation():
            raise TokenmillError(explanation) from None
        raise


def read_secret(block: str) -> str:
    from prefect.blocks.system import Secret

    try:
        return str(cast(Secret[Any], Secret.load(block, _sync=True)).get())  # type: ignore[call-arg]
    except ValueError:
        raise TokenmillError(
            f"The Prefect server has no Secret block named {block!r}. Create it under Blocks in the UI, or leave out "
            "--secret and set the variable yourself."
        ) from None


def _settings_for(embedded: Watchdog | None, url: str | None) -> dict[Any, Any]:
    settings: dict[str, Any] = {"api.url": url, "cloud.enable_orchestration_telemetry": False}
    if not embedded:
        return settings
    return settings | {
        "api.url": embedded.url,
        "api.auth_string": embedded.password,
        "api.request_timeout": 300,  # The first request waits for the server, which may have a database to make.
        "client.server_version_check_enabled": False,
        "client.csrf_support_enabled": False,
    }


class _Breaker:
    """Ends Prefect's retries when they are in vain. A failing flow makes many requests, of a minute each."""

    def __init__(self, embedded: Watchdog | None) -> None:
        self._embedded, self._unanswered, self._last_try = embedded, 0, 0.0
        self._most = get_current_settings().client.max_retries + 1
        self.hooks: dict[str, list[Any]] = {"request": [self._before], "response": [self._after]}

    def _before(self, _: httpx.Request) -> None:
        if self._embedded and (failure := self._embedded.failure(0)):
            raise httpx.TransportError(failure)
        if self._unanswered >= self._most and time.monotonic() - self._last_try < _SECONDS_BEFORE_TRYING_AGAIN:
            raise httpx.TransportError("it does not answer")
        self._unanswered, self._last_try = self._unanswered + 1, time.monotonic()

    def _after(self, _: httpx.Response) -> None:
        self._unanswered = 0


def name_of_server(url: str) -> str:
    scheme, separator, rest = url.rpartition("://")
    return scheme + separator + rest.rpartition("@")[2].partition("?")[0].rstrip("/")


def _cause(error: BaseException) -> str:
    if isinstance(error, RuntimeError) and error.__cause__:
        error = error.__cause__
    if isinstance(error, httpx.HTTPStatusError):
        return f"it answered {error.response.status_code} {error.response.reason_phrase}"
    return str(error).rstrip(".") or type(error).__name__


def _unreachable(watchdog: Watchdog | None, server: str, error: Exception) -> str:
    if watchdog:
        return (
            f"The embedded Prefect server did not start: {watchdog.failure() or _cause(error)}. "
            f"It keeps its files under {get_current_settings().home}; PREFECT_HOME moves them."
        )
    return (
        f"Cannot use the Prefect server at {server}: {_cause(error)}. Start it, check PREFECT_API_URL and "
        "PREFECT_API_AUTH_STRING or your Prefect profile, or unset them to use an embedded server."
    )


@contextmanager
def _silence() -> Iterator[None]:
    """Keep what Prefect logs about our flows off the console. The server still gets it."""

    def is_wanted(record: logging.LogRecord) -> bool:
        return not (_quiet.get() and record.name.startswith(("prefect", "EventsWorker", "APILogWorker", "websockets")))

    def is_news(record: logging.LogRecord) -> bool:
        return not _quiet.get() or record.levelno > logging.INFO  # A task's state says that it finished.

    tasks = logging.getLogger("prefect.task_runs")
    tasks.addFilter(is_news)
    handlers = [*logging.getLogger().handlers, *logging.getLogger(INTERNAL_LOGGER).handlers]
    handlers += [logging.lastResort] if logging.lastResort else []
    complaining, logging.raiseExceptions = logging.raiseExceptions, False
    for handler in handlers:
        handler.addFilter(is_wanted)
    try:
        yield
    finally:
        logging.raiseExceptions = complaining
        tasks.removeFilter(is_news)
        for handler in handlers:
            handler.removeFilter(is_wanted)


@contextmanager
def _own_senders() -> Iterator[None]:
    """Prefect's senders of events and logs keep to the first server that they see, so start and end without any."""
    flush_senders()
    try:
        yield
    finally:
        flush_senders()


_silencer = Shared(_silence)
_senders = Shared(_own_senders)
