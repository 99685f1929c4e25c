"""A Dask worker's part in a build: it hands each task to a process of its own, as a local build would.

Dask runs tasks in threads, while the engine expects a process to itself, the build's working directory and its
own memory settings. A task that crashes then also spares the Dask worker.
"""

import os
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any

from tokenmill.engine.core.step import Lane
from tokenmill.runtime.workers.local import LocalWorkers

# Those that decide a build's bytes.
_LIBRARIES = (
    *("tokenmill", "tokenizers", "transformers", "sentencepiece", "gigatoken"),
    *("sentencex", "nltk", "jinja2", "numpy", "pyarrow"),
)

_IDLE_SECONDS, _SECONDS_BETWEEN_QUESTIONS = 2, 10

_pools: dict[str, LocalWorkers] = {}
_lock = threading.Lock()


def installed_versions() -> dict[str, str]:
    found = dict.fromkeys(_LIBRARIES, "none")
    for name in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


@dataclass(frozen=True)
class WorkerRequirements:
    """What a build asks of every machine that works for it."""

    client: str
    """Dask's name for the build's connection."""
    versions: dict[str, str]
    paths: list[str]
    """These must exist. Some are files that the build has just made, which prove that their folders are shared."""
    directory: str
    environment: dict[str, str] = field(repr=False)


@dataclass(frozen=True)
class RemoteCall:
    terms: WorkerRequirements
    lane: Lane
    request: bytes = field(repr=False)
    """Dask logs a failed task's arguments, and this may hold a URL's password."""


def check_worker(terms: WorkerRequirements) -> str | None:
    """Why this machine cannot work for the build, if it cannot."""
    for name, version in installed_versions().items():
        if version != terms.versions.get(name):
            return f"it has {name} {version}, not {terms.versions.get(name)}. Install the same versions everywhere"
    for path in map(Path, terms.paths):
        with suppress(OSError):
            os.close(os.open(path.parent, os.O_RDONLY))  # Makes NFS look at the folder again.
        if not os.access(path, os.R_OK):
            shown = path.parent if path.name.startswith(".probe-") else path
            return f"it does not share {shown} with this machine. Mount it at the same path everywhere"
    return None


def run_call(errand: RemoteCall) -> bytes | str:
    """The pickled reply, or else why this machine is unfit."""
    import distributed

    terms = errand.terms
    with _lock:
        if terms.client not in _pools:
            if problem := check_worker(terms):
                return f"{distributed.get_worker().address}: {problem}"
            directory = terms.directory if Path(terms.directory).is_dir() else None
            _pools[terms.client] = LocalWorkers(1, directory=directory, environment=terms.environment)
            watched = distributed.get_worker(), distributed.get_client(), terms.client
            threading.Thread(target=_end_with_build, args=watched, daemon=True).start()
        pool = _pools[terms.client]
    if errand.lane == "io":
        distributed.secede()  # Gives this thread's place to a task that computes.
    return pool.ask(errand.lane, errand.request)


def shutdown_pool(build: str) -> None:
    """Stop a build's processes. Its closed pool stays, and refuses the tasks that arrive late."""
    with _lock:
        pool = _pools.setdefault(build, LocalWorkers(1))
    pool.close()


def _end_with_build(worker: Any, client: Any, build: str) -> None:
    """A build that is killed cannot shutdown_pool its processes, which must not write on behind its back."""
    alive, question_due = True, time.monotonic() + _IDLE_SECONDS
    while alive and not _pools[build].closed:
        time.sleep(0.25)
        # The scheduler logs every question, so it is asked only when it cancels a task or stops sending any.
        running = list(worker.state.executing | worker.state.long_running)
        if running:
            question_due = time.monotonic() + _IDLE_SECONDS
        if any(task.state == "cancelled" for task in running) or time.monotonic() > question_due:
            alive, question_due = False, time.monotonic() + _SECONDS_BETWEEN_QUESTIONS
            with suppress(Exception):
                alive = client.run_on_scheduler(lambda dask_scheduler: build in dask_scheduler.clients)
    shutdown_pool(build)
