"""Some packings leave out or cut what is too long. A mix must know that first, or its shares would be off."""

import sys
from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from msgspec.structs import replace

from tokenmill.engine.core.ledger import Ledger
from tokenmill.engine.core.runner import Runner
from tokenmill.engine.core.step import step
from tokenmill.engine.packing import plan_rows
from tokenmill.engine.packing.rows import Kind
from tokenmill.engine.packing.windows import Window
from tokenmill.engine.recipe import Recipe
from tokenmill.engine.recipe.job import Job
from tokenmill.engine.shaping.base import CorpusStep, selected
from tokenmill.engine.storage.slices import DocSlice, OpenSlice, Selection


class DropUnfit(CorpusStep, frozen=True):
    job: Job

    @staticmethod
    def applies(recipe: Recipe) -> bool:
        return recipe.mixes and (recipe.packing == "batches" or bool(recipe.chat and recipe.seq_len))

    @classmethod
    def of(cls, job: Job, /, **derived: Any) -> Self:
        return super().of(job, job=job)

    def run(self, runner: Runner, slices: Iterable[DocSlice], ledger: Ledger) -> Iterable[DocSlice]:
        return selected(
            runner, slices, lambda piece: keep_fitting.call(f"measure {piece.label}", self.job, piece), ledger
        )


@step("mix")
def keep_fitting(job: Job, run: DocSlice) -> Selection:
    """Drop what the packing would, and note how much it will cut off."""
    whole = Window(
        stream=run.stream,
        number=0,
        start=0,
        stop=sys.maxsize,
        lead_start=0,
        last=True,
        runs=(run,),
        documents_before=0,
        tokens_before=0,
    )
    rows, opened = plan_rows(job, whole), OpenSlice(job, run)
    spans, kept = rows.spans.values, np.zeros(run.documents, bool)
    kept[spans["document"][spans["kind"] == Kind.TEXT]] = True
    # What is only cut short stays, and is counted when it is packed.
    drops = {name: count for name, count in rows.dropped.items() if not name.endswith(".truncated")}
    left = run if kept.all() else opened.narrowed(kept)
    cut_off = int(np.maximum(opened.lengths[kept] - job.max_length, 0).sum()) if job.max_length else 0
    return Selection.of(job, [replace(left, cut_off=cut_off)], drops)
