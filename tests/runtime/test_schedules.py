"""Builds that Prefect starts: from `tokenmill serve`, and from a work pool of a stock server."""

import functools
import http.server
import os
import shutil
import sys
import threading
import time
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import httpx
import pytest

from tests.helpers.builds import data_files, read_json, sample_texts, stage_counts, wait_until, write_jsonl
from tests.helpers.processes import Api, api_of
from tokenmill.engine.recipe.loading import make_recipe, read_recipe_file
from tools.machine import free_port

DEPLOYMENTS = Path(__file__).parents[2] / "deployments"
PREFECT = [sys.executable, "-m", "prefect"]


def settled(path, texts):
    write_jsonl(path, texts)
    os.utime(path, (time.time() - 600,) * 2)


def test_serve_follows_a_growing_folder(machine):
    crawl, out = machine.folder / "crawl", machine.folder / "out"
    settled(crawl / "1.jsonl", sample_texts(100, 1))
    (machine.folder / "r.toml").write_text('sources = ["crawl"]\ntokenizer = "bytes"\nout = "out"\nshard-size = "1MB"')

    def next_run():
        """One that started after this moment."""
        known = {run["id"] for run in api.post("/flow_runs/filter", flow_runs={"start_time": {"is_null_": False}})}
        wait_until(lambda: (out / "manifest.json").exists() and read_json(out, "run.json")["flow_run"] not in known)
        return read_json(out, "run.json")

    # The sixth field is seconds.
    with machine.start("serve", "r.toml", "--cron", "* * * * * */4", "--settle", "8m", "--port", 0) as served:
        try:
            api = api_of(served)
            next_run()
            written = {path: path.stat().st_mtime_ns for path in (*out.glob("train/*"), out / "manifest.json")}
            write_jsonl(crawl / "2.jsonl", sample_texts(100, 2))
            assert "2.jsonl" in " ".join(next_run()["notes"])
            assert {path: path.stat().st_mtime_ns for path in written} == written
            settled(crawl / "2.jsonl", sample_texts(100, 2))
            wait_until(lambda: read_json(out, "run.json")["stages"]["tokenize"]["documents"] == 200)
            assert stage_counts(out, "tokenize") == (1, 1)
            runs = api.post("/flow_runs/filter", flow_runs={"state": {"type": {"any_": ["COMPLETED"]}}})
        finally:
            served.terminate()
            served.communicate()
    times = sorted((run["start_time"], run["end_time"]) for run in runs)
    assert len(times) >= 2 and all(earlier[1] <= later[0] for earlier, later in pairwise(times))
    machine.wait_until_quiet()
    machine.run("build", "crawl", "--tokenizer", "bytes", "--out", "by-hand")
    assert data_files(out) == data_files(machine.folder / "by-hand")


def test_serve_replaces_its_own_schedule_and_keeps_those_of_the_user(machine):
    (machine.folder / "r.toml").write_text('sources = ["a.jsonl"]\ntokenizer = "bytes"\nout = "out"')
    added = [
        {"schedule": {"cron": "1 0 29 2 *"}, "parameters": {"settle": "1h"}},
        {"schedule": {"cron": "2 0 29 2 *"}, "active": False},
    ]
    with machine.serving("serve", "r.toml", "--cron", "3 0 29 2 *") as api:
        path = f"/deployments/{api.deployment('r-')['id']}/schedules"
        wait_until(lambda: api.http.post(path, json=added).is_success)
    (machine.folder / "elsewhere").mkdir()
    with machine.serving("serve", machine.folder / "r.toml", "--cron", "4 0 29 2 *", inside="elsewhere") as api:
        deployment = api.deployment("r-")
    assert not deployment["paused"] and deployment["parameters"]["folder"] == str(machine.folder / "elsewhere")
    assert {kept["schedule"]["cron"]: (kept["active"], kept["parameters"]) for kept in deployment["schedules"]} == {
        "1 0 29 2 *": (True, {"settle": "1h", "folder": str(machine.folder)}),
        "2 0 29 2 *": (False, {"folder": str(machine.folder)}),
        "4 0 29 2 *": (True, {}),
    }


@pytest.mark.parametrize(
    ("options", "cause"), [(("--cron", "nightly"), "--cron"), (("--cron", "0 3 * * *", "--timezone", "Mars"), "Mars")]
)
def test_a_bad_schedule_is_a_short_message(machine, options, cause):
    (machine.folder / "r.toml").write_text('sources = ["a.jsonl"]\ntokenizer = "bytes"\nout = "out"')
    said = machine.run("serve", "r.toml", *options, status=1)
    assert cause in said and len(said.splitlines()) == 1


@pytest.mark.parametrize("path", sorted(DEPLOYMENTS.glob("recipes/*")), ids=lambda path: path.name)
def test_the_example_recipes_are_valid(path):
    assert make_recipe(read_recipe_file(path)).sources


@pytest.fixture
def stock_server(machine):
    """`prefect server start`, with its own database and its default services."""
    port = free_port()
    machine.environment |= {"DO_NOT_TRACK": "1", "PREFECT_API_URL": f"http://127.0.0.1:{port}/api"}
    start = ("server", "start", "--host", "127.0.0.1", "--port", port, "--analytics-off", "--no-ui")
    with machine.start(*start, command=PREFECT) as server:

        def is_up():
            with suppress(httpx.TransportError):
                return api.http.get("/health").is_success

        api = Api(machine.environment["PREFECT_API_URL"])
        try:
            wait_until(is_up)
            yield api
        finally:
            machine.switch_off()
            server.communicate()


@pytest.fixture
def guarded_url(machine):
    """Serves the machine's folder to those who know the key."""

    class Guarded(http.server.SimpleHTTPRequestHandler):
        def send_head(self):
            return super().send_head() if self.path.endswith("?key=hunter2") else self.send_error(401)

        def log_message(self, *_):
            pass

    handler = functools.partial(Guarded, directory=machine.folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_prefect_yaml_runs_on_a_process_worker_with_a_secret_block(machine, stock_server, guarded_url):
    shutil.copytree(DEPLOYMENTS, machine.folder / "deployments")
    (machine.folder / "deployments/recipes/nightly-crawl.toml").write_text(
        f'sources = ["{guarded_url}/a.jsonl?key=${{KEY}}"]\ntokenizer = "bytes"\nout = "out"\nsecret = "KEY=corpus-key"'
    )
    by_hand = ("build", "--recipe", "deployments/recipes/nightly-crawl.toml", "--out", "by-hand", "--shard-size", "5kB")
    assert "no Secret block named 'corpus-key'" in machine.run(*by_hand, status=1)
    save = "from prefect.blocks.system import Secret; Secret(value='hunter2').save('corpus-key')"
    machine.run("-c", save, command=[sys.executable])
    machine.run(*by_hand)
    figures = read_json(machine.folder, "by-hand", "run.json")
    recorded = stock_server.post("/task_runs/count", task_runs={"state": {"type": {"any_": ["COMPLETED"]}}})
    assert recorded == sum(stage["computed"] + stage["cached"] for stage in figures["stages"].values())

    machine.run("work-pool", "create", "tokenmill", "--type", "process", command=PREFECT)
    deploy = ("--no-prompt", "deploy", "--all", "--prefect-file", "deployments/prefect.yaml")
    machine.run(*deploy, command=PREFECT, PWD=str(machine.folder))
    run = stock_server.start("nightly-crawl")
    said = machine.run("worker", "start", "--pool", "tokenmill", "--run-once", command=PREFECT)
    assert stock_server.run(run)["state_type"] == "COMPLETED", said
    assert data_files(machine.folder / "out") == data_files(machine.folder / "by-hand")

    kinds = ("flow_runs", "task_runs", "logs", "artifacts", "deployments")
    shown = [said, *(str(stock_server.post(f"/{kind}/filter")) for kind in kinds)]
    assert not any("hunter2" in text for text in shown)
    assert not any(b"hunter2" in path.read_bytes() for path in (machine.folder / "out").rglob("*") if path.is_file())
