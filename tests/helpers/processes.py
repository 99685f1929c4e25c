"""Machines that serve Prefect's API, and a client of it."""

import base64
import re
import time
from contextlib import contextmanager
from pathlib import Path

import httpx

from tests.helpers.builds import wait_until
from tests.helpers.layout import store_entries
from tools import machine


class Machine(machine.Machine):
    @contextmanager
    def serving(self, *arguments, **settings):
        """Run `ui` or `serve` for the length of the block, which gets its server's API."""
        with self.start(*arguments, "--port", 0, **settings) as served:
            try:
                yield api_of(served)
            finally:
                served.terminate()
                served.communicate()

    def wait_until_quiet(self):
        wait_until(lambda: not self.processes(), 30)


def stored_shards(out):
    return len(store_entries(out))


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
