"""Tokenize: one task for each shard."""

from collections.abc import Iterable, Iterator

from tokenmill.engine import sources
from tokenmill.engine.encode.shard import Stored, settings_key, tokenize_shard
from tokenmill.engine.pipeline.context import Conductor
from tokenmill.engine.pipeline.totals import Intake
from tokenmill.engine.sources import Shard
from tokenmill.engine.storage import notes
from tokenmill.engine.storage.slices import Run
from tokenmill.tasks.artifacts import ProgressArtifact
from tokenmill.tasks.runner import Call, Step

TOKENIZE = Step("tokenize", tokenize_shard, Stored)


def tokenize(conductor: Conductor, intake: Intake, shards: Iterable[Shard]) -> Iterator[Run]:
    job, reporter = conductor.job, conductor.session.reporter
    settings = settings_key(job)
    total = sum(file.size for listing in intake.listings for file in listing.files)

    def describe(shard: Shard) -> Call:
        def after() -> None:
            sources.release(job, shard)
            reporter.advance(shard.progress)

        share = min(1.0, max(shard.size, shard.progress) / max(total, 1))
        key = shard.identity, settings, job.recipe.on_bad_record
        return Call(shard.label, (shard, share), key, after, [notes.path_of(job, shard.identity)])

    reporter.begin("Tokenizing", total)
    progress = ProgressArtifact(total)
    for shard, stored in TOKENIZE.map(conductor, shards, describe):
        progress.advance(shard.progress)
        yield from intake.add(shard, stored)
    progress.finish()
    intake.finish()
    reporter.begin("Writing")
