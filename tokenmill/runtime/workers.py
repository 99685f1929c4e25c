"""Worker processes on this machine. They run plain functions, and never import Prefect."""

import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, Literal, Protocol, TypeVar

import loky

from tokenmill.engine.errors import PassingFault

Result = TypeVar("Result")
Lane = Literal["compute", "waiting"]
"""Work that mostly waits, for the network or for other work, must not keep a core's worker from computing."""

_ENVIRONMENT = {
    # There is a worker for every core, so libraries must not start threads of their own.
    **dict.fromkeys(["RAYON_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS"], "1"),
    "TOKENIZERS_PARALLELISM": "false",
    # Fresh pages are costly, so malloc should keep a batch's buffers for the next batch.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(128 << 20),
}


class Workers(Protocol):
    count: int
    """How many can compute at once."""

    def run(self, lane: Lane, work: Callable[..., Result], *arguments: Any) -> Result:
        """Run a function on a worker and wait for it. A worker's death is a PassingFault."""

    def warm(self, work: Callable[..., object], *arguments: Any) -> None:
        """Have every worker start on a function, whose result and errors do not matter."""

    def close(self) -> None:
        """Stop all work at once."""


def _start_worker(parent: int) -> None:
    # Ctrl-C reaches the whole process group. The flow's process decides what happens.
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def exit_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.1)
        os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()


class LocalWorkers:
    """Each process has an executor of its own, so that its death fails no other's work."""

    def __init__(self, count: int | None) -> None:
        self.count = count or loky.cpu_count()
        self._cores = threading.Semaphore(self.count)
        self._lock = threading.Lock()
        self._idle: dict[Lane, list[loky.ProcessPoolExecutor]] = {"compute": [], "waiting": []}
        self._all: set[loky.ProcessPoolExecutor] = set()
        self._closed = False

    def _take(self, lane: Lane) -> loky.ProcessPoolExecutor:
        with self._lock:
            if self._closed:
                raise InterruptedError("the build is stopping")
            if self._idle[lane]:
                return self._idle[lane].pop()
            executor = loky.ProcessPoolExecutor(1, initializer=_start_worker, initargs=(os.getpid(),), env=_ENVIRONMENT)
            self._all.add(executor)
            return executor

    def run(self, lane: Lane, work: Callable[..., Result], *arguments: Any) -> Result:
        with self._cores if lane == "compute" else nullcontext():
            executor = self._take(lane)
            try:
                return executor.submit(work, *arguments).result()
            except loky.BrokenProcessPool as error:
                self._all.discard(executor)
                if self._closed:
                    raise InterruptedError("the build is stopping") from None
                raise PassingFault("A worker process died, perhaps for lack of memory.") from error
            finally:
                if executor in self._all:
                    self._idle[lane].append(executor)

    def warm(self, work: Callable[..., object], *arguments: Any) -> None:
        executors = [self._take("compute") for _ in range(self.count)]
        for executor in executors:
            executor.submit(work, *arguments)
        self._idle["compute"] += executors

    def close(self) -> None:
        with self._lock:
            self._closed = True
        for executor in list(self._all):
            executor.shutdown(kill_workers=True)
