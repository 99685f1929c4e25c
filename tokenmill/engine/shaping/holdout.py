"""Drop documents by their length in tokens, and hold some out."""

from collections.abc import Iterator

import numpy as np

from tokenmill.engine.core.arrays import Array
from tokenmill.engine.core.documents import as_fractions, seeded_draws
from tokenmill.engine.core.ledger import Ledger
from tokenmill.engine.packing.batches import added_bos
from tokenmill.engine.recipe import Recipe
from tokenmill.engine.recipe.job import Job
from tokenmill.engine.storage.slices import DocSlice, OpenSlice, Selection, Stream

_SPLIT_DRAW = 1


def settings(recipe: Recipe) -> tuple[object, ...] | None:
    """What `select` depends on, or None if it would change nothing."""
    rules = recipe.validation, recipe.test, recipe.min_tokens, recipe.max_tokens, recipe.max_length_ratio
    return (*rules, recipe.split_seed, recipe.format == "nemo-tar", recipe.bos) if any(rules) else None


def select(job: Job, run: DocSlice) -> Selection:
    opened = OpenSlice(job, run)
    documents = opened.documents()
    ledger = Ledger()
    kept = np.ones(len(documents), bool)
    lengths = documents.column_lengths if job.recipe.paired else documents.lengths[:, None]
    if job.recipe.format == "nemo-tar":  # NeMo's limits count the BOS that its batches gain.
        lengths = lengths + [bos is not None for bos in added_bos(job)][: lengths.shape[1]]
    for reason, marked in _length_rules(job.recipe, lengths.min(axis=1), lengths.max(axis=1)):
        ledger.drop(reason, documents.sources[marked & kept], documents.lengths[marked & kept])
        kept &= ~marked

    runs = []
    if run.stream.split == "train":
        for split, marked in held_out(job.recipe, documents.hashes).items():
            runs.append(opened.narrowed(marked & kept, Stream(split, run.stream.group)))
            kept &= ~marked
    return Selection.of(job, [opened.narrowed(kept), *runs], ledger)


def _length_rules(recipe: Recipe, shortest: Array, longest: Array) -> Iterator[tuple[str, Array]]:
    if recipe.min_tokens:
        yield "too_few_tokens", shortest < recipe.min_tokens
    if recipe.max_tokens:
        yield "too_many_tokens", longest > recipe.max_tokens
    if recipe.max_length_ratio:
        yield "length_ratio", longest > shortest * recipe.max_length_ratio


def held_out(recipe: Recipe, hashes: Array) -> dict[str, Array]:
    """Which of these texts each held-out split takes."""
    position = as_fractions(seeded_draws(hashes, recipe.split_seed, _SPLIT_DRAW))
    # From opposite ends, so that changing one fraction moves nothing into or out of the other split.
    return {"validation": position < recipe.validation, "test": position >= 1 - recipe.test}
