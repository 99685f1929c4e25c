"""Tokenize: one task for each shard."""

from collections.abc import Iterable, Iterator

from tokenmill.engine import sources
from tokenmill.engine.encode.shard import StoredShard, settings_key, tokenize_shard
from tokenmill.engine.pipeline.context import Context
from tokenmill.engine.pipeline.totals import TokenizeTotals
from tokenmill.engine.sources import Shard
from tokenmill.engine.storage import notes
from tokenmill.engine.storage.slices import DocSlice
from tokenmill.tasks.artifacts import ProgressArtifact
from tokenmill.tasks.runner import Call, Step

TOKENIZE = Step("tokenize", tokenize_shard, StoredShard)


def tokenize(context: Context, totals: TokenizeTotals, shards: Iterable[Shard]) -> Iterator[DocSlice]:
    job, reporter = context.job, context.session.reporter
    settings = settings_key(job)
    total = sum(file.size for listing in totals.listings for file in listing.files)

    def describe(shard: Shard) -> Call:
        def after() -> None:
            sources.release(job, shard)
            reporter.advance(shard.progress)

        share = min(1.0, max(shard.size, shard.progress) / max(total, 1))
        key = shard.identity, settings, job.recipe.on_bad_record
        return Call(shard.label, (shard, share), key, after, [notes.path_of(job, shard.identity)])

    reporter.begin("Tokenizing", total)
    progress = ProgressArtifact(total)
    for shard, stored in TOKENIZE.map(context, shards, describe):
        progress.advance(shard.progress)
        yield from totals.add(shard, stored)
    progress.finish()
    totals.finish()
    reporter.begin("Writing")
