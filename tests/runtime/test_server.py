"""Which Prefect server a build uses, and what it leaves there and on the machine."""

import os
import signal
import sqlite3
import sys
import textwrap
import urllib.error
import urllib.request
from contextlib import closing

import httpx
import psutil
import pytest

from tests.helpers.builds import GPT2, data_files, read_json, wait_until
from tests.helpers.processes import stored_shards
from tools.machine import free_port

BUILD = ("build", "a.jsonl", "--tokenizer", "bytes", "--out", "out", "--workers", 2)
SLOW_BUILD = (*BUILD, "--shard-size", "1kB")


def tasks_of(out):
    return sum(stage["computed"] + stage["cached"] for stage in read_json(out, "run.json")["stages"].values())


def start_slow_build(machine, **environment):
    build = machine.start(*SLOW_BUILD, **environment)
    wait_until(lambda: stored_shards(machine.folder / "out") >= 10 or build.poll() is not None)
    assert build.poll() is None, build.communicate()
    return build


def run_script(machine, source, **environment):
    prelude = "from tokenmill import Recipe, build\n"
    prelude += "recipe = lambda out: Recipe(sources='a.jsonl', tokenizer='bytes', out=out, workers=1)\n"
    (machine.folder / "script.py").write_text(prelude + textwrap.dedent(source))
    return machine.run("script.py", command=[sys.executable], **environment)


def test_builds_that_start_together_on_a_fresh_home_record_every_task(first_builds):
    machine, results = first_builds
    assert [status for *_, status in results] == [0, 0, 0], results
    assert not any("Flow run" in errors or "Traceback" in errors for _, errors, _ in results)
    assert machine.states("flow_run") == {"COMPLETED": 3}
    assert machine.states("task_run") == {"COMPLETED": 3 * tasks_of(machine.folder / "x")}
    assert not machine.processes()


def test_the_embedded_server_is_on_loopback_behind_a_password(machine):
    with start_slow_build(machine) as build:
        sockets = [each for process in machine.processes() for each in process.net_connections()]
        (address,) = {each.laddr for each in sockets if each.status == psutil.CONN_LISTEN}
        with pytest.raises(urllib.error.HTTPError, match="401"):
            urllib.request.urlopen(f"http://127.0.0.1:{address.port}/api/flow_runs/count", data=b"")
        build.kill()
    assert address.ip == "127.0.0.1"
    assert {each.raddr.ip for each in sockets if each.raddr} == {"127.0.0.1"}


@pytest.mark.parametrize(
    ("number", "send"),
    [(signal.SIGINT, os.killpg), (signal.SIGTERM, os.kill), (signal.SIGKILL, os.kill), (signal.SIGKILL, os.killpg)],
)
def test_a_signal_leaves_no_process_and_no_open_run(machine, number, send):
    with start_slow_build(machine) as build:
        send(build.pid, number)
        _, errors = build.communicate()
    assert build.returncode and "Traceback" not in errors, errors
    if number == signal.SIGKILL:
        machine.wait_until_quiet()
    assert not machine.processes()
    assert machine.states("flow_run") == {"CRASHED": 1}
    assert set(machine.states("task_run")) <= {"COMPLETED", "FAILED", "CRASHED"}


def test_a_killed_build_is_closed_on_the_users_server(machine, prefect_url):
    with start_slow_build(machine, PREFECT_API_URL=prefect_url) as build:
        (note,) = machine.home.glob("tokenmill/*/runs/*")
        runs = {"flow_runs": read_json(note)["runs"]}
        wait_until(lambda: httpx.post(f"{prefect_url}/task_runs/count", json=runs).json())
        os.killpg(build.pid, signal.SIGKILL)
    machine.wait_until_quiet()
    assert [run["state_type"] for run in httpx.post(f"{prefect_url}/flow_runs/filter", json=runs).json()] == ["CRASHED"]
    states = {run["state_type"] for run in httpx.post(f"{prefect_url}/task_runs/filter", json=runs).json()}
    assert states and states <= {"COMPLETED", "CRASHED"}


def test_the_next_build_closes_what_a_power_cut_left_open_but_no_live_run(machine):
    with start_slow_build(machine) as build:
        for process in machine.processes():
            process.suspend()
        machine.switch_off()
    machine.wait_until_quiet()
    assert machine.states("flow_run") == {"RUNNING": 1}
    with machine.start(*SLOW_BUILD) as resumed:
        wait_until(lambda: machine.states("flow_run") == {"CRASHED": 1, "RUNNING": 1})
        resumed.send_signal(signal.SIGSTOP)
        machine.run(*BUILD, "--out", "other")
        assert machine.states("flow_run") == {"CRASHED": 1, "RUNNING": 1, "COMPLETED": 1}
        resumed.send_signal(signal.SIGCONT)
        resumed.communicate()
    assert (build.returncode, resumed.returncode) == (-9, 0)
    assert data_files(machine.folder / "out") == data_files(machine.folder / "other")


def test_a_profile_names_the_server_which_has_every_task_at_exit(machine, prefect_url):
    (machine.home / "profiles.toml").write_text(
        f'active = "team"\n[profiles.team]\nPREFECT_API_URL = "{prefect_url}"\n'
    )
    machine.run(*BUILD, "--shard-size", "10kB")
    run = read_json(machine.folder, "out", "run.json")["flow_run"]
    search = {"flow_runs": {"id": {"any_": [run]}}, "task_runs": {"state": {"type": {"any_": ["COMPLETED"]}}}}
    assert httpx.post(f"{prefect_url}/task_runs/count", json=search).json() == tasks_of(machine.folder / "out")
    assert machine.states("flow_run") == {}


def test_an_unreachable_server_is_a_short_message_without_its_password(machine):
    url = f"http://me:hunter2@127.0.0.1:{free_port()}/api"
    said = machine.run(*BUILD, status=1, PREFECT_API_URL=url)
    assert "Cannot use the Prefect server" in said and "hunter2" not in said and len(said.splitlines()) <= 2
    assert not (machine.folder / "out" / "manifest.json").exists()


def test_a_server_that_is_lost_midway_is_a_short_message_and_the_build_resumes(machine):
    port = free_port()
    code = "import socket, threading; from tokenmill.runtime.prefect.embedded import serve; "
    code += f"s = socket.create_server(('127.0.0.1', {port})); print(flush=True); serve(s, threading.Lock(), ui=False)"
    with machine.start("-c", code, command=[sys.executable], DO_NOT_TRACK="1") as server:
        server.stdout.readline()
        settings = {"PREFECT_API_URL": f"http://127.0.0.1:{port}/api", "PREFECT_CLIENT_MAX_RETRIES": "1"}
        with start_slow_build(machine, **settings) as build:
            server.kill()
            _, errors = build.communicate()
    assert build.returncode == 1 and "Lost the Prefect server" in errors and "Traceback" not in errors, errors
    assert not machine.processes()
    machine.run(*SLOW_BUILD)
    assert read_json(machine.folder, "out", "run.json")["stages"]["tokenize"]["cached"] >= 10


@pytest.mark.parametrize(
    ("table", "command"), [(None, BUILD), ("flow_run", BUILD), ("task_run", BUILD), ("deployment", ("ui", "--port", 0))]
)
def test_a_damaged_database_is_kept_and_the_message_says_what_it_holds(machine, table, command):
    with closing(sqlite3.connect(machine.database)) as database:
        (page,) = database.execute("SELECT rootpage FROM sqlite_master WHERE name = ?", [table]).fetchone() or [1]
    with machine.database.open("r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(b"\xff" * 4096)
    said = machine.run(*command, status=1)
    assert f"{machine.database} is damaged" in said and "Secret blocks" in said and "schedules" in said
    assert "Traceback" not in said
    machine.database.rename(machine.folder / "damaged.db")
    machine.run(*BUILD)


def test_a_database_restored_from_a_dump_is_kept_and_so_is_a_copy_beside_a_new_one(machine):
    machine.run(*BUILD)
    with closing(sqlite3.connect(machine.database)) as database:
        database.execute("PRAGMA user_version = 0")
    machine.run(*BUILD)
    assert machine.states("flow_run") == {"COMPLETED": 2}

    path = machine.database
    copy = path.rename(f"{path}.bak")
    with closing(sqlite3.connect(path)) as database:
        database.execute("CREATE TABLE flow (id)")  # Its making was cut short.
    machine.run(*BUILD)
    assert copy.exists() and machine.states("flow_run") == {"COMPLETED": 1}


@pytest.mark.parametrize("scheme", ["socks5", "socks"])
def test_a_socks_proxy_does_not_stop_a_build_with_a_cached_tokenizer(machine, scheme):
    cache = {"XDG_CACHE_HOME": str(machine.folder / "cache")}
    machine.run(*BUILD, "--tokenizer", GPT2, **cache)
    proxy = f"{scheme}://127.0.0.1:{free_port()}"
    machine.run(*BUILD, "--tokenizer", GPT2, "--out", "proxied", ALL_PROXY=proxy, https_proxy=proxy, **cache)
    assert data_files(machine.folder / "proxied") == data_files(machine.folder / "out")
    assert machine.states("task_run") == {"COMPLETED": 2 * tasks_of(machine.folder / "out")}


def test_a_socks_proxy_does_not_stop_the_ui(machine):
    with machine.serving("ui", all_proxy=f"socks5h://127.0.0.1:{free_port()}") as api:
        recipe = {"sources": ["a.jsonl"], "tokenizer": "bytes", "out": "out"}
        api.wait_for(api.start("any-recipe", recipe=recipe), "COMPLETED")


def test_a_proxy_is_not_used_for_the_embedded_server(machine):
    proxy = f"http://127.0.0.1:{free_port()}"
    machine.run(*BUILD, http_proxy=proxy, HTTP_PROXY=proxy, https_proxy=proxy, no_proxy="", NO_PROXY="")
    assert machine.states("task_run") == {"COMPLETED": tasks_of(machine.folder / "out")}


def test_a_script_may_build_twice_and_from_threads_and_is_left_unchanged(machine):
    said = run_script(
        machine,
        """
        import os, signal, psutil
        from concurrent.futures import ThreadPoolExecutor
        state = lambda: (dict(os.environ), signal.getsignal(signal.SIGTERM), signal.getsignal(signal.SIGINT))
        before = state()
        print("once")
        build(recipe("one"))
        list(ThreadPoolExecutor(2).map(build, [recipe("two"), recipe("three")]))
        from prefect.settings import get_current_settings
        assert state() == before and get_current_settings().api.url is None and not psutil.Process().children()
        """,
    )
    assert said == "once\n"
    assert machine.states("flow_run") == {"COMPLETED": 3}
    assert machine.states("task_run") == {"COMPLETED": 3 * tasks_of(machine.folder / "one")}


def test_a_build_inside_the_users_flow_is_its_subflow(machine, prefect_url):
    source = """
        import asyncio, prefect
        prefect.flow(lambda: build(recipe("one")), name="mine")()
        async def in_a_notebook(): build(recipe("two"))
        asyncio.run(in_a_notebook())
    """
    run_script(machine, source, PREFECT_API_URL=prefect_url, DO_NOT_TRACK="1")
    run = httpx.get(f"{prefect_url}/flow_runs/{read_json(machine.folder, 'one', 'run.json')['flow_run']}").json()
    assert run["parent_task_run_id"] and run["state_type"] == "COMPLETED"


@pytest.mark.parametrize(("arguments", "cause"), [(("--out", "a.jsonl"), "not a folder"), (("b.jsonl",), "b.jsonl")])
def test_a_mistake_in_the_arguments_starts_nothing_and_leaves_nothing(machine, arguments, cause):
    said = machine.run(*BUILD, *arguments, status=1, PREFECT_HOME=str(machine.folder / "unused"))
    assert cause in said and len(said.splitlines()) == 1
    assert sorted(path.name for path in machine.folder.iterdir()) == ["a.jsonl", "prefect"]
