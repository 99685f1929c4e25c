"""Download: list the sources, and fetch what is not on this machine."""

from tokenmill.engine.sources import Listing
from tokenmill.tasks.conductor import Conductor


def list_sources(conductor: Conductor) -> list[Listing]:
    """One listing for each of the recipe's sources."""
    raise NotImplementedError
