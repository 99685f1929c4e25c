"""Refuse at the start a build that clearly cannot fit on its disks."""

from tokenmill.engine.planning import space
from tokenmill.engine.sources import Listing
from tokenmill.tasks.conductor import Conductor


def check_space(conductor: Conductor, listings: list[Listing]) -> None:
    if not space.is_roomy(conductor.job, listings):
        conductor.session.workers.run("compute", space.check_space, conductor.job, listings)
