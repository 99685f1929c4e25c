"""Runs each step as a Prefect task that is named for its stage, cached and retried. Workers do the work."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from prefect import Task
from prefect.cache_policies import NO_CACHE, CachePolicy
from prefect.futures import PrefectConcurrentFuture
from prefect.results import ResultRecord

from tokenmill.engine.core.errors import is_transient
from tokenmill.engine.core.files import decode_checked, encode_checked
from tokenmill.engine.core.runner import Finish, Runner, Value, timed
from tokenmill.engine.core.step import Call, Lane, Result
from tokenmill.engine.recipe.job import Folders
from tokenmill.runtime.workers.local import Workers

RETRY_DELAYS = [0.5, 2.0, 8.0, 30.0]


@dataclass
class _CallKey(CachePolicy):
    def compute_key(self, task_ctx: Any, inputs: dict[str, Any], flow_parameters: Any, **_: Any) -> str:
        return inputs["call"].key


class PrefectRunner(Runner):
    def __init__(self, workers: Workers, folders: Folders, pin: Callable[[Iterable[Path | str]], None]) -> None:
        super().__init__(pin)
        self._workers, self._folders = workers, folders
        self._task = cache(self._make_task)

    @property
    def workers(self) -> int:
        return self._workers.count

    def on_worker(self, lane: Lane, work: Callable[..., Value], *arguments: Any) -> Value:
        return self._workers.run(lane, work, *arguments)

    def _submit(self, call: Call[Any], finish: Finish) -> None:
        records = {"cache": self._folders.cache / "records", "build": self._folders.staging / "records"}.get(
            call.step.scope
        )
        if records:
            self.pin([records / call.key])
        is_stale = records is None or not self._is_intact(call, records / call.key)
        future = self._task(call.stage, records, is_stale).submit(call)
        assert isinstance(future, PrefectConcurrentFuture)

        def outcome() -> tuple[Any, float]:
            future.wait()
            result, seconds = _decode(call, future.state.result())
            if future.state.name == "Cached":
                result.reused, seconds = True, 0
            return result, seconds

        future.wrapped_future.add_done_callback(lambda _: finish(outcome))

    def _is_intact(self, call: Call[Any], record: Path) -> bool:
        """Prefect never looks at the files that a cached result stands for."""
        try:
            result, _seconds = _decode(call, ResultRecord.deserialize(record.read_bytes()).result)
        except Exception:  # However a record is unreadable, the task must run again.
            return False
        return self._folders.unchanged(result.signatures) and call.still_holds(result)

    def _make_task(self, stage: str, records: Path | None, is_stale: bool) -> Task[..., str]:
        def run_on_worker(call: Call[Any]) -> str:
            return encode_checked(self.on_worker(call.step.lane, timed, call.step, call.arguments, call.hints))

        return Task(
            run_on_worker,
            name=stage,
            task_run_name=f"{stage} {{call.label}}",
            retries=len(RETRY_DELAYS),
            retry_delay_seconds=RETRY_DELAYS,
            retry_condition_fn=lambda task, run, state: is_transient(state.data) and not self.stopping.is_set(),
            cache_policy=_CallKey() if records else NO_CACHE,
            refresh_cache=is_stale,
            persist_result=records is not None,
            result_storage=records,
            result_serializer="json" if records else None,
        )


def _decode(call: Call[Result], record: str) -> tuple[Result, float]:
    return decode_checked(record, tuple[call.step.result_type, float])  # type: ignore[name-defined]
