"""Sees to it that Prefect's record of a build ends complete, however the build ends.

While a flow runs, a note in this host's folder says which process runs it. Whoever finds the note of a dead
process closes its runs: the watchdog at once or, if the machine itself went down, the next build.
"""

import os
import secrets
import socket
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import httpx
import msgspec
from msgspec import Struct
from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.context import refresh_global_settings_context
from prefect.settings import get_current_settings

from tokenmill.engine.core.files import write_atomically
from tokenmill.engine.storage.lease import Owner
from tokenmill.runtime.prefect.watchdog import Watchdog

Filter = dict[str, Any]
"""Picks flow runs, in the terms of Prefect's API."""

EMBEDDED = "embedded"
"""Stands for the embedded server's address, which changes while its database stays."""

_OPEN = {"state": {"type": {"any_": ["SCHEDULED", "PENDING", "RUNNING", "PAUSED", "CANCELLING"]}}}
_FINAL = {"state": {"type": {"any_": ["COMPLETED", "FAILED", "CRASHED", "CANCELLED"]}}}
_RECORDER_PATIENCE = 7
"""Seconds. By default a server's recorder may sit on a batch for five."""


class Note(Struct):
    owner: Owner
    server: str
    runs: Filter
    version: int = 1


def host_folder() -> Path:
    folder = get_current_settings().home / "tokenmill" / socket.gethostname()
    with suppress(OSError):  # With the user's own server, a build can do without it.
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def post(client: SyncPrefectClient, path: str, body: Any) -> Any:
    return client.request("POST", path, json=body).json()  # type: ignore[arg-type]


@contextmanager
def watched(watchdog: Watchdog, server: str, runs: Filter) -> Iterator[None]:
    """Should this process die inside the block, the runs are closed."""
    note = host_folder() / "runs" / secrets.token_hex(8)
    api, client = get_current_settings().api, get_current_settings().client
    settings = api.to_environment_variables(exclude_unset=True) | client.to_environment_variables(exclude_unset=True)
    watchdog.register(str(note), settings)
    with suppress(OSError):
        write_atomically(note, msgspec.json.encode(Note(Owner.of(os.getpid()), server, runs)))
    try:
        yield
    except httpx.HTTPError:
        watchdog.register(str(note), None)  # The server is lost, so the note stays for the next build.
        raise
    with suppress(OSError):
        note.unlink()


def wait_until_recorded(client: SyncPrefectClient, runs: Filter, count: int) -> bool:
    """Wait until this many task runs are recorded as ended, or until the server stops making progress."""
    recorded, since, pause = -1, time.monotonic(), 0.02
    while (found := post(client, "/task_runs/count", {"flow_runs": runs, "task_runs": _FINAL})) < count:
        if found != recorded:
            recorded, since = found, time.monotonic()
        if time.monotonic() - since > _RECORDER_PATIENCE:
            return False
        time.sleep(pause := min(1.3 * pause, 1))  # Prefect Cloud may allow as few as 400 requests a minute.
    return True


def wait_until_none_open(client: SyncPrefectClient, runs: Filter) -> None:
    deadline = time.monotonic() + _RECORDER_PATIENCE
    while post(client, "/task_runs/count", {"flow_runs": runs, "task_runs": _OPEN}) and time.monotonic() < deadline:
        time.sleep(0.2)


def end_task_runs(client: SyncPrefectClient, runs: Filter, state_of: Callable[[str], str]) -> int:
    return _end(client, "task_runs", {"flow_runs": runs, "task_runs": _OPEN}, state_of)


def close_runs(client: SyncPrefectClient, runs: Filter) -> int:
    """End the flow runs and their task runs that are still open as crashed, and return how many there were."""
    begun = {"flow_runs": runs | {"state": {"type": {"any_": ["PENDING", "RUNNING"]}}}}
    return end_task_runs(client, runs, lambda _: "CRASHED") + _end(client, "flow_runs", begun, lambda _: "CRASHED")


def _end(client: SyncPrefectClient, kind: str, search: Filter, state_of: Callable[[str], str]) -> int:
    ended = set[str]()
    while found := {run["id"] for run in post(client, f"/{kind}/filter", search)} - ended:
        for run in found:
            state = {"type": state_of(run), "message": "The process that ran it ended."}
            post(client, f"/{kind}/{run}/set_state", {"state": state, "force": True})
        ended |= found
    return len(ended)


def close_for_dead_build(path: str, settings: Mapping[str, str]) -> None:
    note = msgspec.json.decode(Path(path).read_bytes(), type=Note)
    os.environ.update(settings)
    refresh_global_settings_context()
    with get_client(sync_client=True) as client:
        close_runs(client, note.runs)
        while True:
            # The build's last requests and events may still be on their way into the database.
            time.sleep(0.2 if note.server == EMBEDDED else 1.2)
            if not close_runs(client, note.runs):
                break
    Path(path).unlink(missing_ok=True)


def close_dead_runs(client: SyncPrefectClient, server: str) -> None:
    """Close what dead processes of this host left open on this server."""
    for path in host_folder().glob("runs/[!.]*"):
        with suppress(OSError, ValueError, httpx.HTTPError):
            note = msgspec.json.decode(path.read_bytes(), type=Note)
            rebooted = note.owner.boot != Owner.of(os.getpid()).boot
            if note.server == server and (rebooted or note.owner.is_alive() is False):
                close_runs(client, note.runs)
                path.unlink()
