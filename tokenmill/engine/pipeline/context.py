"""The state of one flow run, which its stages share."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from prefect import get_run_logger

from tokenmill.engine.core.errors import StaleStateError, TokenmillError
from tokenmill.engine.core.ledger import Ledger
from tokenmill.engine.core.step import StepResult
from tokenmill.engine.recipe import Recipe
from tokenmill.runtime.deployed import deployed_session
from tokenmill.runtime.session import Session, current_session
from tokenmill.runtime.workers import Lane

Result = TypeVar("Result")
STAGES = ("download", "shard", "tokenize", "pack", "write", "merge")
_MAX_PASSES = 6
_MAX_WAITING_TASKS = 8


@dataclass
class StageFigures:
    computed: int = 0
    cached: int = 0
    seconds: float = 0
    """Spent in workers, summed over them. Stages overlap, so these do not add up to the run's time."""
    documents: int = 0
    tokens: int = 0
    bytes: int = 0


class Context:
    def __init__(self, session: Session) -> None:
        self.session = session
        self.job = session.job
        """Gains its tokenizers in the download stage."""
        self.ledger = Ledger()
        """What the stages after tokenizing drop, repeat and write."""
        self.notes: list[str] = []
        """Lines for the summary."""
        self.stages = {stage: StageFigures() for stage in STAGES}
        self.stopping = threading.Event()
        """Set when a pass ends, so that tasks that wait for other tasks give up."""
        self._computed: set[object] = set()
        self._running: dict[Future[Any], Lane] = {}
        self._changed = threading.Condition()

    def record(self, stage: str, identity: object, outcome: StepResult, seconds: float) -> None:
        """Count a finished task. Work done in an earlier pass of this run does not count as cached."""
        figures = self.stages.setdefault(stage, StageFigures())
        if not outcome.reused:
            self._computed.add(identity)
        if identity in self._computed:
            figures.computed += 1
        else:
            figures.cached += 1
        figures.seconds += seconds
        figures.documents += outcome.documents
        figures.tokens += outcome.tokens
        figures.bytes += outcome.size

    def wait_for_room(self, lane: Lane) -> None:
        """Hold the next task back until a worker is nearly free, so that a Running task really runs."""
        with self._changed:
            # The timeout notices workers that join a cluster.
            while list(self._running.values()).count(lane) >= self._room(lane):
                self._changed.wait(1)

    def _room(self, lane: Lane) -> int:
        count = self.session.workers.count
        return count + 1 + count // 4 if lane == "compute" else max(_MAX_WAITING_TASKS, count)

    def track(self, future: Future[Any], lane: Lane) -> None:
        def forget(_: object) -> None:
            with self._changed:
                del self._running[future]
                self._changed.notify_all()

        with self._changed:
            self._running[future] = lane
        future.add_done_callback(forget)

    def until_settled(self, stages: Callable[["Context"], Result]) -> Result:
        """Go through the stages, and again whenever something that they relied on turns out wrong."""
        for _ in range(_MAX_PASSES):
            try:
                return stages(self)
            except StaleStateError as reason:
                self._let_tasks_end()
                get_run_logger().warning("Going through the stages again: %s", reason)
                last_reason = str(reason)
            except Exception:
                self._let_tasks_end()
                raise
            self.ledger, self.notes, self.stopping = Ledger(), [], threading.Event()
            self.stages = {stage: StageFigures(seconds=figures.seconds) for stage, figures in self.stages.items()}
        raise TokenmillError(f"Gave up after {_MAX_PASSES} tries: {last_reason}.")

    def _let_tasks_end(self) -> None:
        self.stopping.set()
        with self._changed:
            running = list(self._running)
        wait(running)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.session.began


@contextmanager
def conduct(recipe: Recipe) -> Iterator[Context]:
    with ExitStack() as stack:
        session = current_session.get() or stack.enter_context(deployed_session(recipe))
        context = Context(session)
        try:
            yield context
        finally:
            # Prefect waits for its task threads, and they for the workers.
            context.stopping.set()
            session.workers.close()
