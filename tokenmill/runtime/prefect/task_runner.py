"""Prefect's thread runner, with memory that does not grow with the number of tasks."""

from concurrent.futures import Future
from typing import Any, Self
from uuid import UUID

from prefect.context import FlowRunContext
from prefect.task_runners import ThreadPoolTaskRunner

from tokenmill.runtime.prefect.internals import forget_cancel_events, forget_result


class ShardRunner(ThreadPoolTaskRunner[Any]):
    def __init__(self, original: "ShardRunner | None" = None) -> None:
        super().__init__()
        self._original = original or self
        forget_cancel_events(self)
        self.started = 0
        """Task runs, including those of its duplicates."""
        self.failed: dict[str, str] = {}
        """The type of state of each that did not complete, by its id."""

    def duplicate(self) -> Self:
        return type(self)(self._original)

    def submit(self, task: Any, *arguments: Any, **options: Any) -> Any:
        # All threads would share one LRU cache with no lock, which breaks once it is full, at 1,000 results.
        task.cache_result_in_memory = False
        future = super().submit(task, *arguments, **options)
        self._original.started += 1
        context, task_run = FlowRunContext.get(), future.task_run_id
        self._original.failed[str(task_run)] = "CRASHED"  # Unless it gets to end.
        future.wrapped_future.add_done_callback(lambda done: self._forget(context, task_run, done))
        return future

    def _forget(self, context: FlowRunContext | None, task_run: UUID, future: Future[Any]) -> None:
        if future.cancelled():
            self._original.started -= 1
        elif not future.exception() and (state := future.result()).is_completed():
            del self._original.failed[str(task_run)]
        elif not future.exception():
            self._original.failed[str(task_run)] = state.type.value
        if context:
            forget_result(context, task_run)
