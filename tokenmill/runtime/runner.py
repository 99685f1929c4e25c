"""Prefect's thread runner, with memory that does not grow with the number of tasks."""

import threading
import time
from concurrent.futures import Future
from typing import Any, Self, cast
from uuid import UUID

from prefect.context import FlowRunContext
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from prefect.task_runners import ThreadPoolTaskRunner

_MOST_QUEUED_EVENTS = 600
_cancelling = threading.Lock()


class ShardRunner(ThreadPoolTaskRunner[Any]):
    def __init__(self, original: "ShardRunner | None" = None) -> None:
        super().__init__()
        self._original = original or self
        self._allowed_backlog = _MOST_QUEUED_EVENTS
        self.started = 0
        """Task runs, including those of its duplicates."""
        self.failed: dict[str, str] = {}
        """The type of state of each that did not complete, by its id."""

    def duplicate(self) -> Self:
        return type(self)(self._original)

    def submit(self, task: Any, *arguments: Any, **options: Any) -> Any:
        # All threads would share one LRU cache with no lock, which breaks once it is full, at 1,000 results.
        task.cache_result_in_memory = False
        self._let_events_drain()
        future = super().submit(task, *arguments, **options)
        self._original.started += 1
        context, task_run = FlowRunContext.get(), future.task_run_id
        self._original.failed[str(task_run)] = "CRASHED"  # Unless it gets to end.
        future.wrapped_future.add_done_callback(lambda done: self._forget(context, task_run, done))
        return future

    def _forget(self, context: FlowRunContext | None, task_run: UUID, future: Future[Any]) -> None:
        """Prefect keeps every finished task, in case a later one takes its result as an argument. Ours never do."""
        if future.cancelled():
            self._original.started -= 1
        elif not future.exception() and (state := future.result()).is_completed():
            del self._original.failed[str(task_run)]
        elif not future.exception():
            self._original.failed[str(task_run)] = state.type.value
        if context:
            context.run_results.clear()
            context.task_run_assets.pop(task_run, None)
        with _cancelling:
            self._cancel_events.pop(task_run, None)

    def cancel_all(self) -> None:
        # Prefect loops over the events, from which finishing tasks would remove theirs.
        with _cancelling:
            events, self._cancel_events = self._cancel_events, {}
        for event in events.values():
            event.set()
        super().cancel_all()

    def _let_events_drain(self) -> None:
        """Task runs reach the server as events, which queue in this process if it is slower than the workers."""
        while (backlog := _queued_events()) > self._allowed_backlog:
            time.sleep(0.25)
            if _queued_events() >= backlog:  # The server is stuck, which is no reason for the work to be.
                self._allowed_backlog = backlog + _MOST_QUEUED_EVENTS
        self._allowed_backlog = min(self._allowed_backlog, backlog + _MOST_QUEUED_EVENTS)


def senders() -> list[Any]:
    """The services in which Prefect queues events and logs for the server. It has no public list of them."""
    running = list(cast(Any, EventsWorker)._instances.values())
    return [each for each in running if isinstance(each, EventsWorker | APILogWorker)]


def _queued_events() -> int:
    return sum(sender._queue.qsize() for sender in senders())
