"""Running the real command on a machine of its own: a fresh Prefect home, and no server."""

import os
import secrets
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress

import psutil

TOKENMILL = [sys.executable, "-m", "tokenmill"]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Command(subprocess.Popen):
    def __exit__(self, failure, *rest):
        if failure:  # A failed test must not wait for it.
            self.kill()
        super().__exit__(failure, *rest)


class Machine:
    def __init__(self, folder, **environment):
        self.folder, self.home, self._mark = folder, folder / "prefect", secrets.token_hex(8)
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("PREFECT", "DO_NOT"))}
        self.environment = inherited | {"PREFECT_HOME": str(self.home), "TEST_MACHINE": self._mark, **environment}

    def start(self, *arguments, command=TOKENMILL, inside=".", **environment):
        return Command(
            [*command, *map(str, arguments)],
            env=self.environment | environment,
            cwd=self.folder / inside,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def run(self, *arguments, status=0, **settings):
        """Returns what the command printed."""
        with self.start(*arguments, **settings) as process:
            out, errors = process.communicate()
        assert process.returncode == status, errors
        return out + errors

    def processes(self):
        """Those that this machine's commands started, wherever they are in the tree by now."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("TEST_MACHINE") == self._mark:
                    found.append(process)
        return found

    def workers(self):
        found = []
        for process in self.processes():
            with suppress(psutil.Error):
                if "tokenmill.runtime.workers.process" in " ".join(process.cmdline()):
                    found.append(process)
        return found

    def switch_off(self):
        for process in self.processes():
            with suppress(psutil.Error):
                process.kill()

    @property
    def database(self):
        return next(self.home.glob("tokenmill/*/prefect.db"))

    def states(self, table):
        """How many flow runs or task runs the embedded database has in each state."""
        with closing(sqlite3.connect(self.database)) as database:
            return dict(database.execute(f"SELECT state_type, count(*) FROM {table} GROUP BY 1"))


class Cluster:
    """A Dask scheduler, and the workers that join it. They have a working directory of their own."""

    def __init__(self, folder, python=sys.executable):
        folder.mkdir()
        self._dask = [python, "-m", "dask"]
        self.nodes, self.address = Machine(folder), f"tcp://127.0.0.1:{free_port()}"
        options = ("--host", self.address, "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
        self.scheduler = self.nodes.start("scheduler", *options, command=self._dask)

    def join(self, wrapper=(), **environment):
        options = ("--host", "127.0.0.1", "--nthreads", 1, "--no-nanny", "--no-dashboard")
        options += ("--dashboard-address", "127.0.0.1:0")
        worker = self.nodes.start("worker", self.address, *options, command=[*wrapper, *self._dask], **environment)
        assert any("Registered to" in line for line in worker.stderr)
        return worker

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.nodes.switch_off()
