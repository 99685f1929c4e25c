"""Train: make the SentencePiece models that the recipe does not name."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from tokenmill.engine import sources
from tokenmill.engine.core.step import Call, Result
from tokenmill.engine.encode.training import model, sampling
from tokenmill.engine.pipeline.context import Context
from tokenmill.engine.pipeline.download import list_sources
from tokenmill.engine.pipeline.shard import shard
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
    counts = _count(context, listings)
    samples = list(_sample(context, listings, counts))

    def describe(columns: tuple[int, ...]) -> Call[model.Trained]:
        label = " and ".join(recipe.columns[column] for column in columns)
        return model.train_model.call(f"tokenizer for {label}", job, samples, columns)

    paths = [""] * len(recipe.columns)
    for columns, trained in context.runner.map(recipe.trained_columns, describe):
        total = sum(counted.passages[column] for counted in counts for column in columns)
        share = "all" if trained.passages == total else f"a seeded sample of {trained.passages:,} of"
        context.notes.append(
            f"The {describe(columns).label} has {trained.pieces:,} pieces, learnt from {share} {total:,} sentences."
        )
        for column in columns:
            paths[column] = str(sampling.training_folder(job) / trained.name)
    context.job = replace(job, trained=tuple(paths))


def _releasing(piece: Shard, call: Call[Result]) -> Call[Result]:
    call.after = partial(sources.release, piece)
    return call


def _count(context: Context, listings: list[Listing]) -> list[sampling.Counted]:
    results = context.runner.map(
        shard(context, listings),
        lambda piece: _releasing(piece, sampling.count_passages.call(f"count {piece.label}", context.job, piece)),
    )
    return [counted for _, counted in results]


def _sample(context: Context, listings: list[Listing], counts: list[sampling.Counted]) -> Iterator[str]:
    recipe = context.job.recipe
    columns = range(len(recipe.columns))
    before = [[0 for _ in columns]]
    for counted in counts:
        before.append([before[-1][column] + counted.passages[column] for column in columns])
    sizes = [sum(counted.sizes[column] for counted in counts) for column in columns]
    below = sampling.chances(recipe, before[-1], sizes)
    shards = zip(shard(context, listings), before, strict=False)
    for _, sampled in context.runner.map(
        shards,
        lambda item: _releasing(
            item[0], sampling.sample_shard.call(f"sample {item[0].label}", context.job, *item, below)
        ),
    ):
        yield sampled.name
