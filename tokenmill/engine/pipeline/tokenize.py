"""Tokenize: one task for each shard."""

from collections.abc import Iterable, Iterator

from tokenmill.engine import sources
from tokenmill.engine.core.step import Call
from tokenmill.engine.encode.shard import StoredShard, tokenize_shard
from tokenmill.engine.pipeline.context import Context
from tokenmill.engine.pipeline.totals import TokenizeTotals
from tokenmill.engine.sources import Shard
from tokenmill.engine.storage import notes
from tokenmill.engine.storage.slices import DocSlice


def tokenize(context: Context, totals: TokenizeTotals, shards: Iterable[Shard]) -> Iterator[DocSlice]:
    job, reporter = context.job, context.reporter
    total = sum(file.size for listing in totals.listings for file in listing.files)

    def describe(shard: Shard) -> Call[StoredShard]:
        def after() -> None:
            sources.release(shard)
            reporter.advance(shard.progress)

        share = min(1.0, max(shard.size, shard.progress) / max(total, 1))
        call = tokenize_shard.call(shard.label, totals.settings, shard, job.recipe.on_bad_record, share=share)
        call.after, call.pins = after, [notes.path_of(job.folders, shard.identity)]
        return call

    reporter.begin("Tokenizing", total)
    for shard, stored in context.runner.map(shards, describe):
        yield from totals.add(shard, stored)
    totals.finish()
    reporter.begin("Writing")
