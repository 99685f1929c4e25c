"""A build, from its sources to its commit."""

from collections import deque
from typing import Any

from tokenmill.engine.pipeline import finish
from tokenmill.engine.pipeline.context import Context
from tokenmill.engine.pipeline.download import list_sources
from tokenmill.engine.pipeline.merge import merge
from tokenmill.engine.pipeline.pack import pack
from tokenmill.engine.pipeline.planning import space
from tokenmill.engine.pipeline.punkt import prepare_splitter
from tokenmill.engine.pipeline.resolve import resolve
from tokenmill.engine.pipeline.shape import shape
from tokenmill.engine.pipeline.shard import shard
from tokenmill.engine.pipeline.tokenize import tokenize
from tokenmill.engine.pipeline.totals import TokenizeTotals
from tokenmill.engine.pipeline.train import train
from tokenmill.engine.pipeline.write import write
from tokenmill.engine.storage.manifest import Manifest


def run_build(context: Context) -> dict[str, Any]:
    return context.run_with_restarts(_stages).as_dict()


def _stages(context: Context) -> Manifest:
    """The stages are lazy, so each starts on the first results of the one before."""
    listings = list_sources(context)
    if any(listing.unsettled for listing in listings):
        return finish.postpone(context, listings)
    train(context, listings)
    resolve(context)
    prepare_splitter(context, listings)
    job, runner, totals = context.job, context.runner, TokenizeTotals(context.job, listings)
    slices = tokenize(context, totals, shard(context, listings, totals.settings.identity))
    if context.output.previous.is_current(totals.key):
        # The output needs nothing. A damaged store is mended, but one that was cleaned away stays away.
        if context.cache.is_warm:
            deque(slices, maxlen=0)
        return finish.keep(context, totals)
    if not space.is_roomy(job, listings):
        runner.on_worker("compute", space.check_space, job, listings)
    windows = pack(runner, job, shape(runner, job, slices, context.ledger), context.ledger)
    return finish.commit(context, totals, *merge(context, totals, write(context, windows)))
