"""Real builds in processes that are forked from this one, which spares each the seconds that imports take.

Every change that a build's processes make to its folder is a numbered step, and a fault strikes at one of them.
"""

import io
import mmap
import os
import pickle
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection

import numpy as np
import psutil

from tokenmill import TokenmillError, build
from tokenmill.engine.core.errors import TransientError
from tokenmill.runtime.workers import local, process

_SPARE_WORKERS = 6
_CHANGES = ("os.rename", "os.remove", "os.rmdir", "os.truncate")
_SECONDS_TO_HANG = 180


@dataclass(frozen=True)
class Step:
    flow: int
    """The id of the flow's process."""
    in_worker: bool
    again: bool
    """The fault has struck before, at an earlier step."""
    what: str


@dataclass
class Plan:
    strike: Callable[[Step], None] = lambda step: None
    side: str = "flow"
    """Whose steps are counted: the flow's or the workers'."""
    at: int = sys.maxsize
    prepare: Callable[[], None] = lambda: None
    """Called in the flow's process before the build."""


@dataclass(frozen=True)
class Ending:
    how: str
    """One of "built", "killed", "refused: ..." for a short message, or "crashed: ..." with a traceback."""
    steps: dict[str, int]
    struck: bool


def run_build(recipe, plan):
    counts = np.frombuffer(mmap.mmap(-1, 24), np.int64)
    sides = {"flow": counts[:1], "workers": counts[1:2]}
    reading, writing = os.pipe()
    if not (flow := os.fork()):
        try:
            os.close(reading)
            _be_the_flow(recipe, plan, sides, counts[2:], writing)
        finally:
            os._exit(0)
    os.close(writing)
    # The workers hold this pipe too, so it ends only when none of them is left.
    with os.fdopen(reading, "rb") as pipe:
        said = pipe.read()
    status = os.waitstatus_to_exitcode(os.waitpid(flow, 0)[1])
    how = pickle.loads(said) if said else "killed" if status == -signal.SIGKILL else f"crashed: status {status}"
    return Ending(how, {side: int(count[0]) for side, count in sides.items()}, bool(counts[2]))


def _be_the_flow(recipe, plan, sides, struck, report):
    flow, folders = os.getpid(), (str(recipe.out), str(recipe.manifest_dir or recipe.out))
    signal.alarm(_SECONDS_TO_HANG)
    striking = set()

    def step(what):
        if (thread := threading.get_ident()) in striking:
            return
        side = "flow" if os.getpid() == flow else "workers"
        sides[side] += 1
        again = bool(struck[0])
        if again or (side == plan.side and sides[side][0] > plan.at):
            struck[0] = 1
            striking.add(thread)
            try:
                plan.strike(Step(flow, side == "workers", again, what))
            finally:
                striking.remove(thread)

    def audit(event, arguments):
        writing = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if (writing or event in _CHANGES) and str(arguments[0]).startswith(folders):
            step(event)

    def counted(call):
        return lambda *arguments: step(call.__name__) or call(*arguments)

    sys.addaudithook(audit)
    os.pwrite, os.fsync = counted(os.pwrite), counted(os.fsync)
    _fork_workers()
    try:
        plan.prepare()
        build(recipe)
        how = "built"
    except (TokenmillError, TransientError, OSError) as error:
        how = f"refused: {error}"
    except BaseException:
        how = f"crashed: {traceback.format_exc()}"
    os.write(report, pickle.dumps(how))


def _fork_workers():
    """They are forked now, before there are threads, and handed out when the build asks for workers."""
    spare = []
    for _ in range(_SPARE_WORKERS):
        (ours, theirs), (lifeline, held) = socket.socketpair(), os.pipe()
        if not (pid := os.fork()):
            os.dup2(lifeline, 0)
            for descriptor in (held, ours.detach(), *(end for _, *ends in spare for end in ends)):
                os.close(descriptor)
            process.main(theirs.detach())
        theirs.close()
        os.close(lifeline)
        spare.append((pid, ours.detach(), held))

    class Forked(local.Worker):
        def __init__(self, *_):
            pid, descriptor, _ = spare.pop()
            self._process, self._connection, self._warming = _Child(pid), Connection(descriptor), False

    local.Worker = Forked


class _Child:
    """As much of a Popen as a worker's owner uses."""

    def __init__(self, pid):
        self._process, self.returncode, self.stdin = psutil.Process(pid), None, io.BytesIO()

    def poll(self):
        with suppress(psutil.TimeoutExpired):
            self.returncode = self._process.wait(0)
        return self.returncode

    def kill(self):
        with suppress(psutil.NoSuchProcess):
            self._process.kill()

    def wait(self):
        self.returncode = self._process.wait()
