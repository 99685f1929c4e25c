"""Workers in the test's own process, which saves starting processes and lets tests patch them."""

import threading
from contextlib import ExitStack, nullcontext
from unittest import mock

import cloudpickle

from tokenmill.engine.core.runner import InlineRunner
from tokenmill.engine.pipeline import context
from tokenmill.engine.pipeline.build import run_build
from tokenmill.engine.pipeline.reporter import Reporter
from tokenmill.runtime.workers.local import result_of
from tokenmill.runtime.workers.process import answer


def through_pickle(work, *arguments):
    """Call a function as a worker process is made to: it gets copies, and so does its caller."""
    return result_of(answer(cloudpickle.dumps((work, arguments))))


class PicklingRunner(InlineRunner):
    def on_worker(self, lane, work, *arguments):
        return through_pickle(work, *arguments)


def build_inline(recipe):
    """The real drivers without Prefect, so with no task records and no retries."""
    with ExitStack() as stack:
        with mock.patch.object(context, "InlineRunner", PicklingRunner):
            opened = stack.enter_context(context.open_context(recipe, Reporter()))
        return run_build(opened)


class InlineWorkers:
    """They compute one at a time, because a real worker has its tokenizers to itself."""

    computing = threading.Lock()

    def __init__(self, count, environment=None):
        self.count = count or 2

    def run(self, lane, work, *arguments):
        with self.computing if lane == "compute" else nullcontext():
            return through_pickle(work, *arguments)

    def warm(self, most, work, *arguments):
        pass

    def close(self):
        pass
