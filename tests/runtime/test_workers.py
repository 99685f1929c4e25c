import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psutil
import pytest

from tests.helpers.builds import wait_until
from tokenmill.engine.core.errors import TransientError
from tokenmill.runtime.workers.local import LocalWorkers


@pytest.fixture
def workers():
    with closing(LocalWorkers(2)) as workers:
        yield workers


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_death_fails_only_that_task(workers):
    with ThreadPoolExecutor() as threads:
        neighbour = threads.submit(workers.run, "compute", lambda: time.sleep(0.5) or "done")
        with pytest.raises(TransientError, match="memory"):
            workers.run("compute", lambda: os.kill(os.getpid(), signal.SIGKILL))
    assert neighbour.result() == "done"


def test_a_worker_that_died_idle_or_warming_is_replaced_unnoticed(workers):
    workers.warm(2, os._exit, 3)
    first = workers.run("compute", os.getpid)
    os.kill(first, signal.SIGKILL)
    os.waitid(os.P_PID, first, os.WEXITED | os.WNOWAIT)  # It shows as a zombie before its last thread has ended.
    assert workers.run("compute", os.getpid) != first


def test_errors_keep_their_type_and_the_workers_traceback(workers):
    with pytest.raises(FileNotFoundError) as caught:
        workers.run("io", os.stat, "/no/such/file")
    assert "In a worker" in caught.value.__notes__[0]


def test_workers_start_only_as_needed():
    before = set(psutil.Process().children())
    with closing(LocalWorkers(64)) as workers:
        workers.warm(1, int)
        assert len({workers.run("compute", os.getpid) for _ in range(5)}) == 1
        assert len(set(psutil.Process().children()) - before) == 1
    assert set(psutil.Process().children()) <= before


def test_a_worker_in_a_long_native_call_ends_with_its_parent():
    script = (
        "import os; from tokenmill.runtime.workers.local import LocalWorkers; "
        "LocalWorkers(1).run('compute', lambda: print(os.getpid(), flush=True) or sum(range(10**12)))"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent:
        worker = psutil.Process(int(parent.stdout.readline()))
        parent.kill()
    try:
        wait_until(lambda: is_gone(worker.pid), 10)
    finally:
        if not is_gone(worker.pid):
            worker.kill()
