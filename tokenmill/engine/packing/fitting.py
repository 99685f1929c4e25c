"""Some packings leave out or cut what is too long. A mix must know that first, or its shares would be off."""

import sys

import numpy as np

from tokenmill.engine.core.arrays import Array
from tokenmill.engine.packing import plan_rows
from tokenmill.engine.packing.rows import Kind
from tokenmill.engine.packing.windows import Window
from tokenmill.engine.recipe import Recipe
from tokenmill.engine.recipe.job import Job
from tokenmill.engine.storage.slices import DocSlice, OpenSlice, Selection


def may_not_fit(recipe: Recipe) -> bool:
    return recipe.packing == "batches" or bool(recipe.chat and recipe.seq_len)


def written_lengths(job: Job, opened: OpenSlice) -> Array:
    """How many tokens of each document that fits will be written."""
    limit = job.recipe.seq_len
    return np.minimum(opened.lengths, limit) if job.recipe.chat and limit else opened.lengths


def keep_fitting(job: Job, run: DocSlice) -> Selection:
    """Drop what the packing would. The result's `tokens` are those that will be written."""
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
    chosen = Selection.of(job, [run if kept.all() else opened.narrowed(kept)], drops)
    chosen.tokens = int(written_lengths(job, opened)[kept].sum())
    return chosen
