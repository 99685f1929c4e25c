"""Refuse at the start a build that clearly cannot fit on its disks."""

from tokenmill.engine.pipeline.context import Context
from tokenmill.engine.pipeline.planning import space
from tokenmill.engine.sources import Listing


def check_space(context: Context, listings: list[Listing]) -> None:
    if not space.is_roomy(context.job, listings):
        context.session.workers.run("compute", space.check_space, context.job, listings)
