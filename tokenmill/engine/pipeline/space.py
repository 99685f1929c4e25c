"""Refuse at the start a build that clearly cannot fit on its disks."""

from tokenmill.engine.pipeline.context import Conductor
from tokenmill.engine.pipeline.planning import space
from tokenmill.engine.sources import Listing


def check_space(conductor: Conductor, listings: list[Listing]) -> None:
    if not space.is_roomy(conductor.job, listings):
        conductor.session.workers.run("compute", space.check_space, conductor.job, listings)
