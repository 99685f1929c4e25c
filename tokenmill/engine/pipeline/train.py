"""Train: make the SentencePiece models that the recipe does not name."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from tokenmill.engine import sources
from tokenmill.engine.core.step import Call, Result
from tokenmill.engine.encode.settings import HeldOutShares
from tokenmill.engine.encode.training import model
from tokenmill.engine.encode.training.passages import PassageSettings, Saved
from tokenmill.engine.encode.training.sampling import count_passages, max_draw, sample_passages
from tokenmill.engine.pipeline.context import Context
from tokenmill.engine.pipeline.download import list_sources
from tokenmill.engine.pipeline.shard import shard as cut_shards
from tokenmill.engine.sources import Listing, Shard


def run_training(context: Context, paths: list[Path]) -> None:
    """Train the recipe's models on their own, and write them to `paths`."""

    def stages(context: Context) -> None:
        model.check_not_overwriting(context.job.folders, paths)
        train(context, list_sources(context))
        cached = [Path(context.job.trained[columns[0]]) for columns in context.job.recipe.trained_columns]
        model.publish(context.job.folders, dict(zip(paths, cached, strict=True)))
        context.cache.finish()
        context.reporter.finish([*(f"Wrote {path}" for path in paths), *context.notes])

    context.run_with_restarts(stages)


def train(context: Context, listings: list[Listing]) -> None:
    """Give the context's job its trained models, if it needs any."""
    job, recipe = context.job, context.job.recipe
    if not recipe.trained_columns:
        return
    context.reporter.begin("Training the tokenizer")
    reading = PassageSettings.of(job, held_out=HeldOutShares.of(recipe))
    counts = map_shards(context, listings, lambda shard: count_passages.call(f"count {shard.label}", reading, shard))
    # By shard and column: the passages of all earlier shards. The last row has the totals.
    before = np.cumsum([[0] * len(recipe.columns), *(counted.passages for counted in counts)], axis=0)
    models = [model.model_settings(job, columns) for columns in recipe.trained_columns]
    totals = {settings.columns: int(before[-1].take(settings.columns).sum()) for settings in models}
    below = np.zeros(len(recipe.columns))
    for settings in models:
        size = sum(counted.sizes[column] for counted in counts for column in settings.columns)
        below.put(settings.columns, max_draw(settings, totals[settings.columns], size))
    starts = iter(before.tolist())

    def sample(shard: Shard) -> Call[Saved]:
        label = f"sample {shard.label}"
        return sample_passages.call(label, reading, shard, recipe.training_seed, next(starts), below.tolist())

    samples = [saved.key for saved in map_shards(context, listings, sample)]

    def describe(settings: model.ModelSettings) -> Call[model.Trained]:
        label = " and ".join(recipe.columns[column] for column in settings.columns)
        return model.train_model.call(f"tokenizer for {label}", settings, samples)

    paths = [""] * len(recipe.columns)
    for settings, trained in context.runner.map(models, describe):
        total = totals[settings.columns]
        share = "all" if trained.passages == total else f"a seeded sample of {trained.passages:,} of"
        context.notes.append(
            f"The {describe(settings).label} has {trained.pieces:,} pieces, learnt from {share} {total:,} sentences."
        )
        for column in settings.columns:
            paths[column] = str(job.folders.cache / trained.path)
    context.job = replace(job, trained=tuple(paths))


def map_shards(context: Context, listings: list[Listing], describe: Callable[[Shard], Call[Result]]) -> list[Result]:
    """Run a task that reads each shard, and free the shard's place in the spool when it ends."""

    def releasing(shard: Shard) -> Call[Result]:
        call = describe(shard)
        call.after = partial(sources.release, shard)
        return call

    return [result for _, result in context.runner.map(cut_shards(context, listings), releasing)]
