"""The one flow that every recipe runs through."""

from collections import deque

from prefect import flow

from tokenmill.engine.pipeline.context import Context, conduct
from tokenmill.engine.pipeline.download import list_sources
from tokenmill.engine.pipeline.merge import keep, merge
from tokenmill.engine.pipeline.pack import pack
from tokenmill.engine.pipeline.postpone import postpone
from tokenmill.engine.pipeline.punkt import prepare_splitter
from tokenmill.engine.pipeline.resolve import resolve
from tokenmill.engine.pipeline.shape import arrange
from tokenmill.engine.pipeline.shard import shard
from tokenmill.engine.pipeline.space import check_space
from tokenmill.engine.pipeline.tokenize import tokenize
from tokenmill.engine.pipeline.totals import TokenizeTotals
from tokenmill.engine.pipeline.train import train
from tokenmill.engine.pipeline.write import write
from tokenmill.engine.recipe import Recipe
from tokenmill.engine.storage.manifest import Manifest
from tokenmill.runtime.runner import ShardRunner


@flow(name="tokenmill-build", persist_result=False, task_runner=ShardRunner())
def build_flow(recipe: Recipe) -> Manifest:
    """Turn raw text into training-ready token data."""
    with conduct(recipe) as context:
        return context.until_settled(_stages)


def _stages(context: Context) -> Manifest:
    """The stages are lazy, so each starts on the first results of the one before."""
    listings = list_sources(context)
    if any(listing.unsettled for listing in listings):
        return postpone(context, listings)
    train(context, listings)
    resolve(context)
    prepare_splitter(context, listings)
    totals = TokenizeTotals(context.job, listings)
    runs = tokenize(context, totals, shard(context, listings))
    if context.session.previous.is_current(totals.key):
        # The output needs nothing. A damaged store is mended, but one that was cleaned away stays away.
        if context.session.cache.is_warm:
            deque(runs, maxlen=0)
        return keep(context, totals)
    check_space(context, listings)
    windows = pack(context, arrange(context, runs))
    return merge(context, totals, write(context, windows))
