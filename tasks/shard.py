"""Shard: cut files into tasks' worth of input."""

from collections.abc import Iterator
from pathlib import Path

from tokenmill.engine.files import key_of
from tokenmill.engine.sources import Listing, Shard
from tokenmill.tasks.conductor import Conductor


def shard(conductor: Conductor, listings: list[Listing]) -> Iterator[Shard]:
    """Every shard, in order, as soon as it is ready to read."""
    recipe = conductor.job.recipe
    for source, listing in enumerate(listings):
        each, start = listing.files[0], 0
        with Path(each.name).open("rb") as file:
            while start < each.size:
                file.seek(start + (recipe.shard_size or min(max(each.size // 8, 4 << 20), 128 << 20)))
                file.readline()
                size = min(file.tell(), each.size) - start
                yield Shard(
                    label=f"{each.name} from byte {start}",
                    identity=key_of(each.name, each.stamp, start, size, recipe.field, recipe.chat),
                    source=source,
                    first_file=0,
                    split=None,
                    size=size,
                    progress=size,
                    path=str(Path(each.name).resolve()),
                    start=start,
                )
                start += size
