"""Download: list the sources, and fetch what is not on this machine."""

from pathlib import Path

from tokenmill.engine.files import stamp
from tokenmill.engine.sources import InputFile, Listing
from tokenmill.tasks.conductor import Conductor


def list_sources(conductor: Conductor) -> list[Listing]:
    """One listing for each of the recipe's sources."""
    paths = [source.path for source in conductor.job.recipe.sources]
    return [Listing(files=[InputFile(name=p, size=Path(p).stat().st_size, stamp=stamp(p) or "")]) for p in paths]
