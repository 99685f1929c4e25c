"""Load or train Punkt, if the recipe splits sentences with it."""

from dataclasses import replace
from functools import partial
from importlib.metadata import version

from tokenmill.engine import sources
from tokenmill.engine.encode.sentences import punkt
from tokenmill.engine.pipeline.context import Context
from tokenmill.engine.pipeline.shard import shard
from tokenmill.engine.sources import Listing, Shard
from tokenmill.tasks.runner import Call, Step

LOAD = Step("download", punkt.pretrained, punkt.Saved)
SAMPLE = Step("train", punkt.sample_shard, punkt.Saved)
TRAIN = Step("train", punkt.train, punkt.Saved)


def prepare_splitter(context: Context, listings: list[Listing]) -> None:
    recipe = context.job.recipe
    if recipe.splitter == "punkt":
        saved = _train(context, listings) if recipe.train_punkt else LOAD.run(context, Call("Punkt", ()))
        context.job = replace(context.job, punkt=saved.key)


def _train(context: Context, listings: list[Listing]) -> punkt.Saved:
    job, recipe = context.job, context.job.recipe
    settings = "punkt", punkt.SAMPLE_SIZE, recipe.keep_blank, recipe.truncate_chars, recipe.on_bad_record

    def describe(each: Shard) -> Call:
        key = each.identity, each.split, settings
        return Call(f"sample {each.label} for Punkt", (each,), key, partial(sources.release, job, each))

    context.session.reporter.begin("Training Punkt")
    samples = [saved.key for _, saved in SAMPLE.map(context, shard(context, listings), describe)]
    return TRAIN.run(context, Call("Punkt", (samples,), (samples, settings, version("nltk"))))
