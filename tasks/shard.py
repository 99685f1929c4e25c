"""Shard: cut files into tasks' worth of input."""

from collections.abc import Iterator

from tokenmill.engine.sources import Listing, Shard
from tokenmill.tasks.conductor import Conductor


def shard(conductor: Conductor, listings: list[Listing]) -> Iterator[Shard]:
    """Every shard, in order, as soon as it is ready to read."""
    raise NotImplementedError
