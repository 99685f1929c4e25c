"""The one flow that every recipe runs through."""

from collections import deque

from prefect import flow

from tokenmill.engine.intake import Intake
from tokenmill.engine.output.manifest import Manifest
from tokenmill.engine.recipe import Recipe
from tokenmill.runtime.runner import ShardRunner
from tokenmill.tasks.conductor import Conductor, conduct
from tokenmill.tasks.download import list_sources
from tokenmill.tasks.merge import keep, merge
from tokenmill.tasks.order import arrange
from tokenmill.tasks.pack import pack
from tokenmill.tasks.postpone import postpone
from tokenmill.tasks.resolve import resolve
from tokenmill.tasks.sentences import prepare_splitter
from tokenmill.tasks.shard import shard
from tokenmill.tasks.space import check_space
from tokenmill.tasks.tokenize import tokenize
from tokenmill.tasks.train import train
from tokenmill.tasks.write import write


@flow(name="tokenmill-build", persist_result=False, task_runner=ShardRunner())
def build_flow(recipe: Recipe) -> Manifest:
    """Turn raw text into training-ready token data."""
    with conduct(recipe) as conductor:
        return conductor.until_settled(_stages)


def _stages(conductor: Conductor) -> Manifest:
    """The stages are lazy, so each starts on the first results of the one before."""
    listings = list_sources(conductor)
    if any(listing.unsettled for listing in listings):
        return postpone(conductor, listings)
    train(conductor, listings)
    resolve(conductor)
    prepare_splitter(conductor, listings)
    intake = Intake(conductor.job, listings)
    runs = tokenize(conductor, intake, shard(conductor, listings))
    if conductor.session.previous.is_current(intake.key):
        # The output needs nothing. A damaged store is mended, but one that was cleaned away stays away.
        if conductor.session.cache.is_warm:
            deque(runs, maxlen=0)
        return keep(conductor, intake)
    check_space(conductor, listings)
    windows = pack(conductor, arrange(conductor, runs))
    return merge(conductor, intake, write(conductor, windows))
