"""Worker processes on this machine, started as the work needs them."""

import math
import os
import pickle
import signal
import socket
import threading
from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Protocol, TypeVar

import cloudpickle

from tokenmill.engine.core.errors import TransientError
from tokenmill.engine.core.step import Lane
from tokenmill.runtime.children import start_python

Result = TypeVar("Result")
_ENVIRONMENT = {
    # There is a worker for every core, so libraries must not start threads of their own.
    **dict.fromkeys(["RAYON_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS"], "1"),
    "TOKENIZERS_PARALLELISM": "false",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    # Fresh pages are costly, so malloc should keep a batch's buffers for the next batch.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(128 << 20),
}


class Workers(Protocol):
    @property
    def count(self) -> int:
        """How many can compute at once."""

    def run(self, lane: Lane, work: Callable[..., Result], *arguments: Any) -> Result:
        """Run a function on a worker and wait for it. A worker's death is a TransientError."""

    def warm(self, most: int, work: Callable[..., object], *arguments: Any) -> None:
        """Have up to `most` workers start on a function, whose result and errors do not matter."""

    def close(self) -> None:
        """Stop all work at once."""


def usable_cores() -> int:
    """The cores that this process may run on, or fewer if its container has a CPU quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):
            quota, period = map(int, " ".join(Path("/sys/fs/cgroup", name).read_text() for name in files).split())
            if quota > 0:
                cores = min(cores, math.ceil(quota / period))
    return cores


def result_of(reply: bytes) -> Any:
    result, error = pickle.loads(reply)
    if error is not None:
        raise error
    return result


class Worker:
    """One process with a socket of its own, so that its death fails no other's work and leaks nothing."""

    def __init__(self, directory: str | None, environment: Mapping[str, str]) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            # In a group of its own, so that Ctrl-C reaches only the flow's process, which decides what happens.
            self._process = start_python(
                "tokenmill.runtime.workers.process",
                theirs.fileno(),
                env={**_ENVIRONMENT, **environment},
                cwd=directory,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        ours.setblocking(True)
        self._connection = Connection(ours.detach())
        self._warming = False

    def warm(self, request: bytes) -> None:
        with suppress(OSError):
            self._connection.send_bytes(request)
            self._warming = True

    def is_ready(self) -> bool:
        """Wait for it to warm up, and tell whether it still lives."""
        if self._warming:
            self._warming = False
            try:
                self._connection.recv_bytes()
            except (EOFError, OSError):
                return False
        return self._process.poll() is None

    def ask(self, request: bytes) -> bytes:
        try:
            self._connection.send_bytes(request)
            return self._connection.recv_bytes()
        except (EOFError, OSError):
            self.kill()
            status = self._process.returncode
            killed = status == -signal.SIGKILL
            cause = "was killed, perhaps for lack of memory" if killed else f"died with status {status}"
            raise TransientError(f"A worker process {cause}.") from None

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()
        assert self._process.stdin
        self._process.stdin.close()


class LocalWorkers:
    def __init__(
        self, count: int | None, *, directory: str | None = None, environment: Mapping[str, str] | None = None
    ) -> None:
        self._directory, self._environment = directory, environment or {}
        self.count = count or usable_cores()
        self._cores = threading.Semaphore(self.count)
        self._lock = threading.Lock()
        self._idle: dict[Lane, list[Worker]] = {"compute": [], "io": []}
        self._all: set[Worker] = set()
        self.closed = False

    def run(self, lane: Lane, work: Callable[..., Result], *arguments: Any) -> Result:
        request = cloudpickle.dumps((work, arguments))
        with self._cores if lane == "compute" else nullcontext():
            return result_of(self.ask(lane, request))

    def ask(self, lane: Lane, request: bytes) -> bytes:
        """Run a pickled call, however many are running."""
        # A worker that died between tasks costs no task a try.
        while not (worker := self._take(lane)).is_ready():
            self._discard(worker)
        try:
            reply = worker.ask(request)
        except BaseException:
            self._discard(worker)
            self._refuse_if_closed()
            raise
        self._idle[lane].append(worker)
        return reply

    def warm(self, most: int, work: Callable[..., object], *arguments: Any) -> None:
        request = cloudpickle.dumps((work, arguments))
        workers = [self._take("compute") for _ in range(min(most, self.count))]
        for worker in workers:
            worker.warm(request)
        self._idle["compute"] += workers

    def close(self) -> None:
        with self._lock:
            self.closed = True
        for worker in list(self._all):
            self._discard(worker)

    def _take(self, lane: Lane) -> Worker:
        with self._lock:
            self._refuse_if_closed()
            if self._idle[lane]:
                return self._idle[lane].pop()
            self._all.add(worker := Worker(self._directory, self._environment))
            return worker

    def _discard(self, worker: Worker) -> None:
        worker.kill()
        self._all.discard(worker)

    def _refuse_if_closed(self) -> None:
        if self.closed:
            raise InterruptedError("the build is stopping") from None
