"""Workers on a Dask cluster. Tasks stay in the flow's threads, so the cluster needs no Prefect server."""

import logging
import secrets
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import cloudpickle

from tokenmill.engine.errors import PassingFault, TokenmillError, import_extra
from tokenmill.engine.job import Job
from tokenmill.engine.recipe.urls import scheme_of
from tokenmill.runtime import node
from tokenmill.runtime.workers import Lane, Result, result_of

_SECONDS_TO_CONNECT = 10
_SECONDS_BETWEEN_COUNTS = 1


class ClusterWorkers:
    def __init__(self, job: Job, environment: Mapping[str, str]) -> None:
        self._distributed = import_extra("distributed", "cluster")
        self._address, self._most = job.recipe.cluster, job.recipe.workers
        self._counted, self._threads = 0.0, 0
        self._closed = threading.Event()
        with ExitStack() as stack:
            stack.enter_context(_quiet())
            try:
                self._client = self._distributed.Client(
                    self._address, timeout=_SECONDS_TO_CONNECT, set_as_default=False
                )
            except (OSError, ValueError) as error:
                raise TokenmillError(
                    f"Cannot reach a Dask scheduler at {self._address}: {str(error).rstrip('.')}. "
                    "Start it, or check --cluster."
                ) from None
            stack.callback(self._disconnect)
            paths = [stack.enter_context(_probe(folder)) for folder in _shared_folders(job)] + _local_inputs(job)
            self._terms = node.Terms(
                self._client.id, node.installed_versions(), paths, str(Path.cwd()), dict(environment)
            )
            self._refuse_unfit()
            self._stack = stack.pop_all()

    def _refuse_unfit(self) -> None:
        # The first question needs only the standard library, in case tokenmill is missing there.
        answers = self._client.run(metadata.version, "tokenmill", on_error="return")
        ours = self._terms.versions["tokenmill"]
        problems = {
            worker: f"it has {f'tokenmill {answer}' if isinstance(answer, str) else 'no tokenmill'}. Install {ours}"
            for worker, answer in answers.items()
            if answer != ours and not isinstance(answer, OSError)  # A worker may be leaving just now.
        }
        if not problems:
            answers = self._client.run(node.unmet, self._terms, on_error="return")
            problems = {worker: answer for worker, answer in answers.items() if isinstance(answer, str)}
        if problems:
            worker, problem = min(problems.items())
            raise TokenmillError(
                f"{len(problems)} of the cluster's {len(answers)} workers cannot take part. {worker}: {problem}."
            )

    @property
    def threads(self) -> int:
        """How many the cluster has at the moment."""
        if time.monotonic() - self._counted > _SECONDS_BETWEEN_COUNTS and self._client.status == "running":
            self._counted = time.monotonic()
            with suppress(OSError, CancelledError):  # A lost scheduler is reported by the tasks.
                self._threads = sum(self._client.nthreads().values())
        return self._threads

    @property
    def count(self) -> int:
        # With no workers yet, a task must still be queued, since that makes an adaptive cluster grow.
        return max(1, min(self.threads, self._most or self.threads))

    def run(self, lane: Lane, work: Callable[..., Result], *arguments: Any) -> Result:
        errand = node.Errand(self._terms, lane, cloudpickle.dumps((work, arguments)))
        try:
            key = f"tokenmill-{lane}-{secrets.token_hex(16)}"
            # Compute waits for what the other lane brings, so that lane goes first.
            reply = self._client.submit(node.run_errand, errand, key=key, priority=int(lane == "waiting")).result()
        except self._distributed.KilledWorker:
            raise PassingFault("Several of the cluster's workers died while they had this task.") from None
        except ImportError as error:
            raise TokenmillError(f"A worker that joined the cluster cannot take part: {error}.") from None
        except Exception as error:
            if self._closed.is_set():
                raise InterruptedError("the build is stopping") from None
            if isinstance(error, CancelledError) or self._client.status != "running":
                raise TokenmillError(
                    f"Lost the Dask scheduler at {self._address}. Finished work is kept, so run the same command again."
                ) from None
            if isinstance(error, InterruptedError):
                raise PassingFault("A worker of the cluster was stopping.") from None
            raise
        if isinstance(reply, str):
            raise TokenmillError(f"A worker that joined the cluster cannot take part. {reply}.")
        return result_of(reply)

    def warm(self, most: int, work: Callable[..., object], *arguments: Any) -> None:
        """Nothing: which workers will get tasks is for the scheduler to say."""

    def close(self) -> None:
        self._closed.set()
        self._stack.close()

    def _disconnect(self) -> None:
        if self._closed.is_set() and self._client.status == "running":
            with suppress(Exception):  # A worker that misses this notices soon that the build is gone.
                self._client.run(node.dismiss, self._client.id, on_error="ignore", callback_timeout=5)
        with suppress(Exception):
            self._client.close(timeout=5)


@contextmanager
def _quiet() -> Iterator[None]:
    """Dask logs tracebacks for faults that we report in a line, or recover from."""
    logger = logging.getLogger("distributed")
    level = logger.level
    logger.setLevel(logging.CRITICAL + 1)
    try:
        yield
    finally:
        logger.setLevel(level)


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
            inputs.add(str(next(each for each in (path, *path.parents) if each.exists())))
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
