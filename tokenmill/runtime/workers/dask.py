"""Workers on a Dask cluster. Tasks stay in the flow's threads, so the cluster needs no Prefect server."""

import asyncio
import logging
import secrets
import threading
from collections.abc import Callable, Coroutine, Iterator, Mapping
from concurrent.futures import CancelledError, wait
from contextlib import ExitStack, contextmanager, suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import cloudpickle

from tokenmill.engine.core.disk import nearest_existing
from tokenmill.engine.core.errors import TokenmillError, TransientError, import_extra
from tokenmill.engine.core.step import Lane
from tokenmill.engine.recipe.job import Job
from tokenmill.engine.recipe.urls import scheme_of
from tokenmill.runtime.workers import dask_node
from tokenmill.runtime.workers.local import Result, result_of

_SECONDS_TO_CONNECT = 10
_SECONDS_BETWEEN_COUNTS = 1


class ClusterWorkers:
    """Dask's client runs in an event loop of ours, since its blocking calls never return once the scheduler dies."""

    def __init__(self, job: Job, environment: Mapping[str, str]) -> None:
        self._distributed = import_extra("distributed", "cluster")
        self._address, self._most = job.recipe.cluster, job.recipe.workers
        self._closed = False
        with ExitStack() as stack:
            stack.enter_context(_quiet())
            self._loop = stack.enter_context(_event_loop())
            self._client = asyncio.run_coroutine_threadsafe(self._connect(), self._loop).result()
            stack.callback(self._disconnect)
            paths = [stack.enter_context(_probe(folder)) for folder in _shared_folders(job)] + _local_inputs(job)
            self._requirements = dask_node.WorkerRequirements(
                self._client.id, dask_node.installed_versions(), paths, str(Path.cwd()), dict(environment)
            )
            self._wait(self._refuse_unfit())
            self.threads = self._wait(self._count_threads())
            """How many the cluster has at the moment."""
            stack.callback(asyncio.run_coroutine_threadsafe(self._keep_counting(), self._loop).cancel)
            self._stack = stack.pop_all()

    @property
    def count(self) -> int:
        # With no workers yet, a task must still be queued, since that makes an adaptive cluster grow.
        return max(1, min(self.threads, self._most or self.threads))

    def run(self, lane: Lane, work: Callable[..., Result], *arguments: Any) -> Result:
        reply = self._wait(
            self._submit(dask_node.RemoteCall(self._requirements, lane, cloudpickle.dumps((work, arguments))))
        )
        if isinstance(reply, str):
            raise TokenmillError(f"A worker that joined the cluster cannot take part. {reply}.")
        return result_of(reply)

    def warm(self, most: int, work: Callable[..., object], *arguments: Any) -> None:
        """Nothing: which workers will get tasks is for the scheduler to say."""

    def close(self) -> None:
        self._closed = True
        self._stack.close()

    def _wait(self, request: Coroutine[Any, Any, Result]) -> Result:
        if self._closed:
            request.close()
        else:
            future = asyncio.run_coroutine_threadsafe(request, self._loop)
            while not self._closed and self._client.status == "running":
                if wait([future], 0.25).done and not self._closed and self._client.status == "running":
                    return future.result()
        if self._closed:
            raise InterruptedError("the build is stopping")
        raise TokenmillError(
            f"Lost the Dask scheduler at {self._address}. Finished work is kept, so run the same command again."
        )

    async def _connect(self) -> Any:
        try:
            return await self._distributed.Client(
                self._address, timeout=_SECONDS_TO_CONNECT, set_as_default=False, asynchronous=True
            )
        except (OSError, ValueError) as error:
            raise TokenmillError(
                f"Cannot reach a Dask scheduler at {self._address}: {str(error).rstrip('.')}. "
                "Start it, or check --cluster."
            ) from None

    async def _refuse_unfit(self) -> None:
        # The first question needs only the standard library, in case tokenmill is missing there.
        answers = await self._client.run(metadata.version, "tokenmill", on_error="return")
        ours = self._requirements.versions["tokenmill"]
        problems = {
            worker: f"it has {f'tokenmill {answer}' if isinstance(answer, str) else 'no tokenmill'}. Install {ours}"
            for worker, answer in answers.items()
            if answer != ours and not isinstance(answer, OSError)  # A worker may be leaving just now.
        }
        if not problems:
            answers = await self._client.run(dask_node.check_worker, self._requirements, on_error="return")
            problems = {worker: answer for worker, answer in answers.items() if isinstance(answer, str)}
        if problems:
            worker, problem = min(problems.items())
            raise TokenmillError(
                f"{len(problems)} of the cluster's {len(answers)} workers cannot take part. {worker}: {problem}."
            )

    async def _count_threads(self) -> int:
        return sum((await self._client.nthreads()).values())

    async def _keep_counting(self) -> None:
        while self._client.status == "running":
            with suppress(OSError):  # A lost scheduler is reported by the tasks.
                self.threads = await self._count_threads()
            await asyncio.sleep(_SECONDS_BETWEEN_COUNTS)

    async def _submit(self, errand: dask_node.RemoteCall) -> bytes | str:
        key = f"tokenmill-{errand.lane}-{secrets.token_hex(16)}"
        try:
            # Compute waits for what the other lane brings, so that lane goes first.
            return await self._client.submit(dask_node.run_call, errand, key=key, priority=int(errand.lane == "io"))
        except self._distributed.KilledWorker:
            raise TransientError("Several of the cluster's workers died while they had this task.") from None
        except ImportError as error:
            raise TokenmillError(f"A worker that joined the cluster cannot take part: {error}.") from None
        except (OSError, CancelledError) as error:
            raise TransientError(f"The cluster dropped a task: {error}.") from None

    def _disconnect(self) -> None:
        async def disconnect() -> None:
            if self._closed and self._client.status == "running":
                # A worker that misses this notices soon that the build is gone.
                with suppress(Exception):
                    await asyncio.wait_for(
                        self._client.run(dask_node.shutdown_pool, self._client.id, on_error="ignore"), 5
                    )
            await self._client.close()

        wait([asyncio.run_coroutine_threadsafe(disconnect(), self._loop)], 10)


@contextmanager
def _event_loop() -> Iterator[asyncio.AbstractEventLoop]:
    loop = asyncio.new_event_loop()
    loop.set_exception_handler(lambda *_: None)  # It would complain of the requests that were abandoned.
    threading.Thread(target=loop.run_forever, daemon=True).start()
    try:
        yield loop
    finally:
        loop.call_soon_threadsafe(loop.stop)


@contextmanager
def _quiet() -> Iterator[None]:
    """Dask logs tracebacks for faults that we report in a line, or recover from."""
    handlers = logging.getLogger("distributed").handlers  # Dask's other loggers share these.
    levels = [handler.level for handler in handlers]
    for handler in handlers:
        handler.setLevel(logging.CRITICAL + 1)
    try:
        yield
    finally:
        for handler, level in zip(handlers, levels, strict=True):
            handler.setLevel(level)


def _shared_folders(job: Job) -> list[Path]:
    """Those in which one worker leaves what another reads."""
    folders = [job.folders.private]
    if not job.folders.cache.is_relative_to(job.folders.private):
        folders.append(job.folders.cache)
    if any(source.path.startswith("hf://") for source in job.recipe.sources) and not job.recipe.streaming:
        from huggingface_hub.constants import HF_HUB_CACHE

        folders.append(Path(job.recipe.hub_cache_dir or HF_HUB_CACHE).expanduser().resolve())
    return folders


def _local_inputs(job: Job) -> list[str]:
    """Each local source, or the folder in which its pattern starts."""
    inputs = set()
    for source in job.recipe.sources:
        if not scheme_of(source.path):
            path = Path(source.path).expanduser().absolute()
            inputs.add(str(nearest_existing(path)))
    return sorted(inputs)[:100]


@contextmanager
def _probe(folder: Path) -> Iterator[str]:
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f".probe-{secrets.token_hex(8)}"
    path.touch()
    try:
        yield str(path)
    finally:
        path.unlink(missing_ok=True)
