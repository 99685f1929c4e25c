"""Train: make the SentencePiece models that the recipe does not name."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from tokenmill.engine import sources
from tokenmill.engine.encode.training import model, passages, sampling
from tokenmill.engine.pipeline.context import Conductor
from tokenmill.engine.pipeline.shard import shard
from tokenmill.engine.sources import Listing, Shard
from tokenmill.tasks.runner import Call, Step

COUNT = Step("train", sampling.count_passages, sampling.Counted)
SAMPLE = Step("train", sampling.sample_shard, sampling.Sampled)
TRAIN = Step("train", model.train_model, model.Trained)


def train(conductor: Conductor, listings: list[Listing]) -> None:
    """Give the conductor's job its trained models, if it needs any."""
    job, recipe = conductor.job, conductor.job.recipe
    if not recipe.trained_columns:
        return
    conductor.session.reporter.begin("Training the tokenizer")
    counts = _count(conductor, listings)
    samples = list(_sample(conductor, listings, counts))

    def describe(columns: tuple[int, ...]) -> Call:
        label = " and ".join(recipe.columns[column] for column in columns)
        return Call(f"tokenizer for {label}", (samples, columns), (samples, model.settings(recipe, columns)))

    paths = [""] * len(recipe.columns)
    for columns, trained in TRAIN.map(conductor, recipe.trained_columns, describe):
        total = sum(counted.passages[column] for counted in counts for column in columns)
        share = "all" if trained.passages == total else f"a seeded sample of {trained.passages:,} of"
        conductor.notes.append(
            f"The {describe(columns).label} has {trained.pieces:,} pieces, learnt from {share} {total:,} sentences."
        )
        for column in columns:
            paths[column] = str(sampling.training_folder(job) / trained.name)
    conductor.job = replace(job, trained=tuple(paths))


def _call(conductor: Conductor, verb: str, each: Shard, *arguments: object) -> Call:
    job = conductor.job
    key = sampling.VERSION, each.identity, each.split, passages.settings(job.recipe), job.recipe.training_seed
    return Call(f"{verb} {each.label}", (each, *arguments), (key, arguments), partial(sources.release, job, each))


def _count(conductor: Conductor, listings: list[Listing]) -> list[sampling.Counted]:
    results = COUNT.map(conductor, shard(conductor, listings), partial(_call, conductor, "count"))
    return [counted for _, counted in results]


def _sample(conductor: Conductor, listings: list[Listing], counts: list[sampling.Counted]) -> Iterator[str]:
    recipe = conductor.job.recipe
    columns = range(len(recipe.columns))
    before = [[0 for _ in columns]]
    for counted in counts:
        before.append([before[-1][column] + counted.passages[column] for column in columns])
    sizes = [sum(counted.sizes[column] for counted in counts) for column in columns]
    below = sampling.chances(recipe, before[-1], sizes)
    shards = zip(shard(conductor, listings), before, strict=False)
    for _, sampled in SAMPLE.map(conductor, shards, lambda each: _call(conductor, "sample", *each, below)):
        yield sampled.name
