"""Runs a plain engine function as a Prefect task: named, cached, retried, and mapped with bounded memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec
from prefect import Task
from prefect.cache_policies import CachePolicy
from prefect.futures import PrefectConcurrentFuture
from prefect.results import ResultRecord

from tokenmill import __version__
from tokenmill.engine.core.errors import Blocked, StaleStateError, TokenmillError, is_transient
from tokenmill.engine.core.files import decode_checked, encode_checked, key_of
from tokenmill.engine.core.step import StepResult, timed
from tokenmill.engine.pipeline.context import Context
from tokenmill.engine.recipe.job import Job
from tokenmill.engine.storage import cache, store
from tokenmill.runtime.workers import Lane

Item = TypeVar("Item")
Result = TypeVar("Result", bound=StepResult)

RETRY_DELAYS = [0.5, 2.0, 8.0, 30.0]
_RESULTS_AHEAD_PER_WORKER = 8


class Call(msgspec.Struct):
    """One task run. Not a dataclass, which Prefect would search for futures, field by field."""

    label: str
    arguments: tuple[Any, ...]
    """For the engine function, after the job."""
    key: Any = None
    """Plain values that decide the result. None means that the task always runs."""
    after: Callable[[], None] | None = None
    """Called as soon as the task ends, however it ends."""
    pins: Iterable[Path] = ()
    """What it may leave in the cache besides the files that its result stands for."""


@dataclass(frozen=True)
class Step(Generic[Result]):
    stage: str
    work: Callable[..., Result]
    returns: type[Result]
    lane: Lane = "compute"
    per_folder: bool = False
    """Its results concern this output folder alone, so they stay out of a cache that builds may share."""
    still_holds: Callable[[Job, Result], bool] = lambda job, result: True
    """A check of a cached result besides its signatures. It runs in the flow's process, so it must read no data."""

    def run(self, context: Context, call: Call) -> Result:
        return self.start(context, call).result()

    def start(self, context: Context, call: Call) -> "Started[Result]":
        return self._submit(context, self._task(context), call)

    def map(
        self,
        context: Context,
        items: Iterable[Item],
        describe: Callable[[Item], Call],
        *,
        gaps: bool = False,
    ) -> Iterator[tuple[Item, Result]]:
        """Run a task for each item, and yield the results in order as they come.

        One failure does not stop the other tasks: it is raised when they have all run. Until then nothing
        more is yielded, unless the caller can use results with `gaps`.
        """
        task = self._task(context)
        waiting: deque[tuple[Item, Started[Result]]] = deque()
        failures: list[Exception] = []

        def collect(keep: int) -> Iterator[tuple[Item, Result]]:
            while waiting and (len(waiting) > keep or waiting[0][1].done()):
                item, started = waiting.popleft()
                try:
                    result = started.result()
                except (StaleStateError, Blocked):
                    raise
                except Exception as error:
                    failures.append(error)
                    continue
                if gaps or not failures:
                    yield item, result

        for item in items:
            waiting.append((item, self._submit(context, task, describe(item))))
            yield from collect(keep=_RESULTS_AHEAD_PER_WORKER * context.session.workers.count)
        yield from collect(keep=0)
        if len(failures) > 1 and isinstance(failures[0], TokenmillError):
            raise TokenmillError(f"{failures[0]}\n({len(failures) - 1:,} more {self.stage} tasks failed too.)")
        if failures:
            raise failures[0]

    def _submit(self, context: Context, task: Task[..., str], call: Call) -> "Started[Result]":
        context.wait_for_room(self.lane)
        record = [] if call.key is None or self.per_folder else [f"records/{self.record_name(call)}"]
        context.session.cache.pin([*call.pins, *record])
        future = task.submit(call)
        assert isinstance(future, PrefectConcurrentFuture)
        if after := call.after:
            future.wrapped_future.add_done_callback(lambda _: after())
        context.track(future.wrapped_future, self.lane)
        return Started(self, context, call, future)

    def _task(self, context: Context) -> Task[..., str]:
        job, workers = context.job, context.session.workers
        records = (job.folders.staging if self.per_folder else job.folders.cache) / "records"

        def run_on_worker(call: Call) -> str:
            result, seconds = workers.run(self.lane, timed, self.work, job, *call.arguments)
            context.session.cache.pin(result.signatures)
            return encode_checked((result, seconds))

        return Task(
            run_on_worker,
            name=self.stage,
            task_run_name=f"{self.stage} {{call.label}}",
            retries=len(RETRY_DELAYS),
            retry_delay_seconds=RETRY_DELAYS,
            retry_condition_fn=lambda task, run, state: is_transient(state.data) and not context.stopping.is_set(),
            cache_policy=_WhileIntact(step=self, job=job, records=records, pin=context.session.cache.pin),
            persist_result=True,
            result_storage=records,
            result_serializer="json",
        )

    def record_name(self, call: Call) -> str:
        return key_of(__version__, store.VERSION, self.work.__name__, call.key)

    def decode(self, sealed: str) -> tuple[Result, float]:
        return decode_checked(sealed, tuple[self.returns, float])  # type: ignore[name-defined]


@dataclass(frozen=True)
class Started(Generic[Result]):
    step: Step[Result]
    context: Context
    call: Call
    future: PrefectConcurrentFuture[str]

    def done(self) -> bool:
        return self.future.wrapped_future.done()

    def result(self) -> Result:
        """Wait for the task, and count it. Call this once."""
        self.future.wait()
        state = self.future.state
        result, seconds = self.step.decode(state.result())
        if state.name == "Cached":
            result.reused, seconds = True, 0
        self.context.record(self.step.stage, (self.step.stage, self.call.label), result, seconds)
        return result


@dataclass
class _WhileIntact(CachePolicy):
    """Prefect never looks at the files that a result stands for, so this drops the result once they change."""

    step: Step[Any] | None = None
    job: Job | None = None
    records: Path = Path()
    pin: Callable[[Iterable[str]], None] = lambda names: None

    def compute_key(self, task_ctx: Any, inputs: dict[str, Any], flow_parameters: Any, **_: Any) -> str | None:
        call: Call = inputs["call"]
        if call.key is None or self.step is None or self.job is None:
            return None
        key = self.step.record_name(call)
        try:
            result, _seconds = self.step.decode(ResultRecord.deserialize((self.records / key).read_bytes()).result)
            intact = self.job.folders.unchanged(result.signatures) and self.step.still_holds(self.job, result)
        except Exception:  # However a record is unreadable, the task must run again.
            intact = False
        if intact:
            self.pin(result.signatures)
        else:
            cache.discard(self.records / key)
        return key
