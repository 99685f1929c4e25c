"""Ways to turn documents into rows. Each is a module, found by `Recipe.packing`."""

from importlib import import_module
from typing import Protocol, cast

from tokenmill.engine.packing import batches
from tokenmill.engine.packing.rows import Rows
from tokenmill.engine.packing.windows import OpenWindow, Window
from tokenmill.engine.recipe.job import Job


class Packing(Protocol):
    """A module may also have `check(job)`, which refuses a tokenizer that lacks an id it needs."""

    def plan(self, job: Job, window: OpenWindow) -> Rows:
        """Plan a window's rows. The same window must always give the same plan."""


def packing_of(job: Job) -> Packing:
    return cast(Packing, import_module(f"{__name__}.{job.recipe.packing.replace('-', '_')}"))


def lead_in(job: Job) -> int:
    """How many tokens before its own a window must see: for rows that cross its border."""
    return job.recipe.seq_len or 0 if job.recipe.packing == "concat" else 0


def plan_rows(job: Job, window: Window, extra_batches: int = 0) -> Rows:
    if extra_batches:
        return batches.plan(job, OpenWindow(job, window), extra_batches)
    return packing_of(job).plan(job, OpenWindow(job, window))
