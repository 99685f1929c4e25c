"""Load or train Punkt, if the recipe splits sentences with it."""

from dataclasses import replace
from functools import partial

from tokenmill.engine import sources
from tokenmill.engine.core.step import Call
from tokenmill.engine.encode.sentences import punkt
from tokenmill.engine.pipeline.context import Context
from tokenmill.engine.pipeline.shard import shard
from tokenmill.engine.sources import Listing, Shard


def prepare_splitter(context: Context, listings: list[Listing]) -> None:
    recipe = context.job.recipe
    if recipe.splitter == "punkt":
        saved = (
            _train(context, listings)
            if recipe.train_punkt
            else context.runner.run(punkt.pretrained.call("Punkt", context.job))
        )
        context.job = replace(context.job, punkt=saved.key)


def _train(context: Context, listings: list[Listing]) -> punkt.Saved:
    job = context.job

    def describe(piece: Shard) -> Call[punkt.Saved]:
        call = punkt.sample_shard.call(f"sample {piece.label} for Punkt", job, piece)
        call.after = partial(sources.release, piece)
        return call

    context.reporter.begin("Training Punkt")
    samples = [saved.key for _, saved in context.runner.map(shard(context, listings), describe)]
    return context.runner.run(punkt.train.call("Punkt", job, samples))
