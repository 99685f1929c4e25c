"""Contracts with Prefect's private parts. Run these, and the rest of this folder, before moving its pin."""

import logging
import re
import sqlite3
import sys
import threading
from contextlib import closing
from pathlib import Path

from prefect import flow, get_client, get_run_logger, task
from prefect.context import FlowRunContext

from tests.helpers.builds import wait_until
from tests.helpers.processes import Api, Machine
from tokenmill.runtime.prefect import internals
from tokenmill.runtime.prefect.client import connect
from tokenmill.runtime.prefect.server import start_watchdog
from tokenmill.runtime.prefect.task_runner import ShardRunner


def test_no_other_module_touches_them():
    private = re.compile(r"prefect\.(_[a-z]|server\.(?!api\.server))|\._(client|queue|instances|drain|cancel_events)\b")
    modules = Path(internals.__file__).parent.glob("*.py")
    users = [path for path in modules if "from prefect" in path.read_text()]
    assert [path.name for path in users if private.search(path.read_text())] == ["internals.py"]


def test_a_running_task_can_be_cancelled_and_a_finished_one_leaves_nothing(prefect_url):
    release = threading.Event()
    waiting = task(lambda: release.wait() and ["a result"], name="waiting")

    @flow(task_runner=ShardRunner())
    def run():
        context, future = FlowRunContext.get(), waiting.submit()
        known = list(context.task_runner._cancel_events)
        release.set()
        assert future.result() and known == [future.task_run_id]
        wait_until(lambda: not (context.task_runner._cancel_events or context.run_results or context.task_run_assets))

    run()


def test_flushing_delivers_events_and_logs_and_the_recorder_writes_them_when_asked(prefect_url):
    speak = task(lambda: get_run_logger().warning("spoken"), name="speak")

    @flow
    def run():
        speak()
        internals.flush_senders()
        api, ours = Api(prefect_url), str(FlowRunContext.get().flow_run.id)
        assert api.task_states(ours) == {"COMPLETED"}
        assert "spoken" in [log["message"] for log in api.post("/logs/filter", logs={"flow_run_id": {"any_": [ours]}})]

    run()


def test_tasks_share_the_connections_client(prefect_url):
    find = task(lambda: id(get_client(sync_client=True)), name="find")
    with start_watchdog() as watchdog, connect(watchdog) as connection:
        assert connection.run(flow(lambda: find.submit().result(), name="run")) == id(connection.client)


def test_the_internal_logger_has_a_handler_of_its_own():
    logger = logging.getLogger(internals.INTERNAL_LOGGER)
    assert logger.handlers and not logger.propagate


def test_migrating_makes_the_tables_and_no_rows(tmp_path):
    machine = Machine(tmp_path, DO_NOT_TRACK="1")
    program = "import asyncio; from tokenmill.runtime.prefect.internals import migrate; asyncio.run(migrate())"
    machine.run("-c", program, command=[sys.executable])
    with closing(sqlite3.connect(machine.home / "prefect.db")) as database:
        tables = [name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        filled = [name for name in tables if database.execute(f'SELECT 1 FROM "{name}"').fetchone()]
    assert "task_run" in tables and filled == ["alembic_version"]
