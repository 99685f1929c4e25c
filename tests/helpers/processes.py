"""Running the real command on a machine of its own: a fresh Prefect home, and no server."""

import base64
import os
import re
import secrets
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import httpx
import psutil

from tests.helpers.builds import TOKENMILL, free_port, wait_until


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

    @contextmanager
    def serving(self, *arguments, **settings):
        """Run `ui` or `serve` for the length of the block, which gets its server's API."""
        with self.start(*arguments, "--port", 0, **settings) as served:
            try:
                yield api_of(served)
            finally:
                served.terminate()
                served.communicate()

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

    def wait_until_quiet(self):
        wait_until(lambda: not self.processes(), 30)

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


def stored_shards(out):
    return len(list(out.glob(".tokenmill/cache/*/store/*/[!.]*")))


class Api:
    """A Prefect server's API."""

    def __init__(self, url, password=None):
        self.url, self.password = url, password
        headers = {"Authorization": f"Basic {base64.b64encode(password.encode()).decode()}"} if password else {}
        self.http = httpx.Client(base_url=url, headers=headers, timeout=60)

    def post(self, path, **body):
        while (response := self.http.post(path, json=body)).status_code == 503:  # Its SQLite is busy.
            time.sleep(0.2)
        return response.raise_for_status().json()

    def run(self, run):
        return self.http.get(f"/flow_runs/{run}").raise_for_status().json()

    def deployment(self, name):
        (found,) = self.post("/deployments/filter", deployments={"name": {"like_": name}})
        return found

    def start(self, deployment, **parameters):
        return self.post(f"/deployments/{self.deployment(deployment)['id']}/create_flow_run", parameters=parameters)[
            "id"
        ]

    def wait_for(self, run, state):
        def reached():
            found = self.run(run)["state"]
            assert found["type"] in (state, "SCHEDULED", "PENDING", "RUNNING", "CANCELLING"), found["message"]
            return found["type"] == state

        wait_until(reached)

    def task_states(self, run):
        return {task["state_type"] for task in self.post("/task_runs/filter", flow_runs={"id": {"any_": [run]}})}


def api_of(served):
    """Read how to reach the server that `ui` or `serve` started."""
    said = ""
    while "Ctrl-C" not in said:
        said += (line := served.stdout.readline())
        assert line, served.stderr.read()
    password = Path(re.search(r"password is in (.+)", said)[1])
    assert password.stat().st_mode & 0o077 == 0 and password.read_text().strip() not in said
    return Api(re.search(r"http://127\.0\.0\.1:\d+", said)[0] + "/api", password.read_text().strip())
