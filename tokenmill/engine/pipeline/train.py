"""Train: make the SentencePiece models that the recipe does not name."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from tokenmill.engine import sources
from tokenmill.engine.encode.training import model, passages, sampling
from tokenmill.engine.pipeline.context import Context
from tokenmill.engine.pipeline.shard import shard
from tokenmill.engine.sources import Listing, Shard
from tokenmill.tasks.runner import Call, Step

COUNT = Step("train", sampling.count_passages, sampling.Counted)
SAMPLE = Step("train", sampling.sample_shard, sampling.Sampled)
TRAIN = Step("train", model.train_model, model.Trained)


def train(context: Context, listings: list[Listing]) -> None:
    """Give the context's job its trained models, if it needs any."""
    job, recipe = context.job, context.job.recipe
    if not recipe.trained_columns:
        return
    context.session.reporter.begin("Training the tokenizer")
    counts = _count(context, listings)
    samples = list(_sample(context, listings, counts))

    def describe(columns: tuple[int, ...]) -> Call:
        label = " and ".join(recipe.columns[column] for column in columns)
        return Call(f"tokenizer for {label}", (samples, columns), (samples, model.settings(recipe, columns)))

    paths = [""] * len(recipe.columns)
    for columns, trained in TRAIN.map(context, recipe.trained_columns, describe):
        total = sum(counted.passages[column] for counted in counts for column in columns)
        share = "all" if trained.passages == total else f"a seeded sample of {trained.passages:,} of"
        context.notes.append(
            f"The {describe(columns).label} has {trained.pieces:,} pieces, learnt from {share} {total:,} sentences."
        )
        for column in columns:
            paths[column] = str(sampling.training_folder(job) / trained.name)
    context.job = replace(job, trained=tuple(paths))


def _call(context: Context, verb: str, each: Shard, *arguments: object) -> Call:
    job = context.job
    key = sampling.VERSION, each.identity, each.split, passages.settings(job.recipe), job.recipe.training_seed
    return Call(f"{verb} {each.label}", (each, *arguments), (key, arguments), partial(sources.release, job, each))


def _count(context: Context, listings: list[Listing]) -> list[sampling.Counted]:
    results = COUNT.map(context, shard(context, listings), partial(_call, context, "count"))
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
    for _, sampled in SAMPLE.map(context, shards, lambda each: _call(context, "sample", *each, below)):
        yield sampled.name
