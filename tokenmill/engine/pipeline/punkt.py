"""Load or train Punkt, if the recipe splits sentences with it."""

from dataclasses import replace

from tokenmill.engine.encode.sentences.punkt import PunktSettings, load_pretrained, sample_for_punkt, train_punkt
from tokenmill.engine.encode.settings import HeldOutShares
from tokenmill.engine.encode.training.passages import PassageSettings
from tokenmill.engine.pipeline.context import Context
from tokenmill.engine.pipeline.train import map_shards
from tokenmill.engine.sources import Listing


def prepare_splitter(context: Context, listings: list[Listing]) -> None:
    job = context.job
    if job.recipe.splitter != "punkt":
        return
    if job.recipe.train_punkt:
        context.reporter.begin("Training Punkt")
        # Held-out documents count too, or a new split would change the sentences and tokenize everything again.
        reading = PassageSettings.of(job, held_out=HeldOutShares())
        samples = map_shards(
            context, listings, lambda shard: sample_for_punkt.call(f"sample {shard.label} for Punkt", reading, shard)
        )
        call = train_punkt.call("Punkt", PunktSettings.of(job), [sample.key for sample in samples])
    else:
        call = load_pretrained.call("Punkt", PunktSettings.of(job), job.recipe.language)
    context.job = replace(job, punkt=context.runner.run(call).key)
