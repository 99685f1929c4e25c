"""A process that outlives a build by a moment, to close the Prefect runs that a killed build left open.

It has a session of its own, so that a kill of the build's whole process group spares it. Where the user has no
server, it is also the embedded server. Orders come on standard input, whose end means that the build is gone.
"""

import gc
import json
import os
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal

from tokenmill.runtime.children import start_python

Role = Literal["watch", "serve", "serve-unless-configured", "serve-ui"]

NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
}
EXPLAINED = 3
"""The exit status of a watchdog whose last line is a whole message for the user."""
_MAX_SECONDS_TO_STOP = 30


class Watchdog:
    """The build's side."""

    def __init__(self, role: Role, *, password: str = "", port: int = 0) -> None:
        self.password = password
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115 - closed by `close`
        # Clients queue on the socket while the server starts, so nobody polls and no other process gets the port.
        with socket.socket() as listener:
            if role != "watch":
                listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                listener.bind(("127.0.0.1", port))
                listener.listen(128)
            self.url = f"http://127.0.0.1:{listener.getsockname()[1]}/api"
            self._process = start_python(
                __name__,
                role,
                listener.fileno(),
                env=NO_TELEMETRY | {"PREFECT_SERVER_API_AUTH_STRING": password},
                pass_fds=[listener.fileno()],
                start_new_session=True,
                stdout=subprocess.DEVNULL,
                stderr=self._errors,
            )

    def register(self, note: str, settings: Mapping[str, str] | None) -> None:
        """Have the runs of a note that outlasts this process closed, on the server that the settings name, if any."""
        assert self._process.stdin
        with suppress(BrokenPipeError):
            self._process.stdin.write(json.dumps([note, settings]).encode() + b"\n")
            self._process.stdin.flush()

    def failure(self, patience: float = 1) -> str | None:
        """The last words of a watchdog that has ended, or does within `patience` seconds."""
        with suppress(subprocess.TimeoutExpired):
            status = self._process.wait(patience)
            self._errors.seek(0)
            lines = self._errors.read().decode(errors="replace").strip().splitlines()
            return lines[-1] if lines and status > 0 else f"it ended with status {status}"
        return None

    def explanation(self) -> str | None:
        return self.failure(0) if self._process.poll() == EXPLAINED else None

    def close(self) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError):
            self._process.stdin.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_MAX_SECONDS_TO_STOP)
        self._process.kill()
        self._process.wait()
        self._errors.close()


def main(role: Role, descriptor: str) -> None:
    gc.disable()  # Importing Prefect makes a million objects, and no garbage.
    listener = socket.socket(fileno=int(descriptor))
    unstoppable = threading.Lock()
    if role != "watch":
        threading.Thread(target=_serve, args=(role, listener, unstoppable), daemon=True).start()
    notes = dict(json.loads(line) for line in sys.stdin if line.endswith("\n"))
    try:
        for note, settings in notes.items():
            if settings and Path(note).exists():
                from tokenmill.runtime.prefect.flow_runs import close_for_dead_build

                close_for_dead_build(note, settings)
    finally:
        with unstoppable:
            os._exit(0)


def _serve(role: Role, listener: socket.socket, unstoppable: threading.Lock) -> None:
    try:
        from prefect.settings import get_current_settings

        if role == "serve-unless-configured" and get_current_settings().api.url:
            listener.close()
            return
        from tokenmill.runtime.prefect.embedded import serve

        serve(listener, unstoppable, ui=role == "serve-ui")
    except BaseException as error:
        print(f"{type(error).__name__}: {' '.join(str(error).split())[:400]}", file=sys.stderr, flush=True)
    os._exit(1)
