"""Runs steps. The stages' drivers know only this interface, so the same ones serve Prefect, `plan` and the tests."""

import threading
import time
from abc import ABC, abstractmethod
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from tokenmill.engine.core.errors import Blocked, StaleStateError, TokenmillError
from tokenmill.engine.core.step import Call, Lane, Result, StepResult

Item = TypeVar("Item")
Value = TypeVar("Value")
Finish = Callable[[Callable[[], tuple[Any, float]]], None]
"""Ends a task. It takes a function that gives the task's result and seconds, or raises its error."""

STAGES = ("download", "shard", "tokenize", "pack", "write", "merge")
"""Those of every build. Training and each corpus step add their own."""
_MIN_IO_TASKS = 8
_RESULTS_AHEAD_PER_WORKER = 8


@dataclass
class StageStats:
    computed: int = 0
    cached: int = 0
    seconds: float = 0
    """Spent in workers, summed over them. Stages overlap, so these do not add up to the run's time."""
    documents: int = 0
    tokens: int = 0
    bytes: int = 0


def timed(work: Callable[..., Result], arguments: tuple[Any, ...], hints: dict[str, Any]) -> tuple[Result, float]:
    """Called in the worker, so that waiting for one does not count."""
    began = time.perf_counter()
    return work(*arguments, **hints), time.perf_counter() - began


class Runner(ABC):
    def __init__(self, pin: Callable[[Iterable[Path | str]], None] = lambda paths: None) -> None:
        """`pin` keeps files in the cache."""
        self.pin = pin
        self.stats = {stage: StageStats() for stage in STAGES}
        self.stopping = threading.Event()
        """Set when a pass ends, so that tasks that wait for other tasks give up."""
        self._computed: set[tuple[str, str]] = set()
        self._running: dict[Future[Any], Lane] = {}
        self._changed = threading.Condition()

    @property
    @abstractmethod
    def workers(self) -> int:
        """How many can compute at once."""

    @abstractmethod
    def on_worker(self, lane: Lane, work: Callable[..., Value], *arguments: Any) -> Value:
        """Run a function and wait for it, without making it a task."""

    @abstractmethod
    def _submit(self, call: Call[Any], finish: Finish) -> None: ...

    def start(self, call: Call[Result]) -> Future[Result]:
        """Waits until a worker is nearly free, so that a task that is shown as running does run."""
        future, lane = Future[Result](), call.step.lane
        stopping = self.stopping
        self.pin(call.pins)
        with self._changed:
            while Counter(self._running.values())[lane] >= self._room(lane):
                self._changed.wait(1)  # The timeout notices workers that join a cluster.
            if stopping.is_set():  # The caller is a thread that its pass has left behind.
                raise InterruptedError("the build is stopping")
            self._running[future] = lane
        try:
            self._submit(call, lambda outcome: self._finish(call, future, outcome))
        except BaseException:
            self._forget(future)
            raise
        return future

    def run(self, call: Call[Result]) -> Result:
        return self.start(call).result()

    def map(self, items: Iterable[Item], describe: Callable[[Item], Call[Result]]) -> Iterator[tuple[Item, Result]]:
        """Run a task for each item, and yield the results in order as they come.

        One failure does not stop the other tasks. Nothing more is yielded, and it is raised when they have all run.
        """
        waiting: deque[tuple[Item, Future[Result]]] = deque()
        failures: list[Exception] = []

        def collect(keep: int) -> Iterator[tuple[Item, Result]]:
            while waiting and (len(waiting) > keep or waiting[0][1].done()):
                item, future = waiting.popleft()
                try:
                    result = future.result()
                except (StaleStateError, Blocked):
                    raise
                except Exception as error:
                    failures.append(error)
                if not failures:
                    yield item, result

        for item in items:
            waiting.append((item, self.start(call := describe(item))))
            yield from collect(keep=_RESULTS_AHEAD_PER_WORKER * self.workers)
        yield from collect(keep=0)
        if failures:
            raise first_of(failures, f"{call.stage} tasks")

    def end_pass(self) -> None:
        """Let the running tasks end, and count afresh. What they computed never counts as cached in this run."""
        self.stopping.set()
        with self._changed:
            running = list(self._running)
        wait(running)
        self.stopping = threading.Event()
        self.stats = {stage: StageStats(seconds=stats.seconds) for stage, stats in self.stats.items()}

    def _room(self, lane: Lane) -> int:
        return self.workers + 1 + self.workers // 4 if lane == "compute" else max(_MIN_IO_TASKS, self.workers)

    def _finish(self, call: Call[Result], future: Future[Result], outcome: Callable[[], tuple[Result, float]]) -> None:
        try:
            try:
                result, seconds = outcome()
                self.pin(result.signatures)
            finally:
                call.after()
            self._count(call, result, seconds)
        except BaseException as error:
            future.set_exception(error)
        else:
            future.set_result(result)
        self._forget(future)

    def _forget(self, future: Future[Any]) -> None:
        with self._changed:
            self._running.pop(future, None)
            self._changed.notify_all()

    def _count(self, call: Call[Any], result: StepResult, seconds: float) -> None:
        with self._changed:
            stats = self.stats.setdefault(call.stage, StageStats())
            if not result.reused:
                self._computed.add((call.stage, call.label))
            if (call.stage, call.label) in self._computed:
                stats.computed += 1
            else:
                stats.cached += 1
            stats.seconds += seconds
            stats.documents += result.documents
            stats.tokens += result.tokens
            stats.bytes += result.size


def first_of(failures: list[Exception], kind: str) -> Exception:
    if len(failures) > 1 and isinstance(failures[0], TokenmillError):
        return TokenmillError(f"{failures[0]}\n({len(failures) - 1:,} more {kind} failed too.)")
    return failures[0]


class InlineRunner(Runner):
    """Works in this process, and neither caches nor retries. Only work that waits gets a thread."""

    workers = 1

    def on_worker(self, lane: Lane, work: Callable[..., Value], *arguments: Any) -> Value:
        return work(*arguments)

    def _submit(self, call: Call[Any], finish: Finish) -> None:
        def outcome() -> tuple[Any, float]:
            return self.on_worker(call.step.lane, timed, call.step, call.arguments, call.hints)

        if call.step.lane == "io":
            threading.Thread(target=finish, args=(outcome,), daemon=True).start()
            return
        try:
            done = outcome()
        except Exception as error:  # Not Ctrl-C, which must stop the caller at once.
            failed: Future[Any] = Future()
            failed.set_exception(error)
            finish(failed.result)
        else:
            finish(lambda: done)
