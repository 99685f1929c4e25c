"""Download: list the sources, and fetch what is not on this machine."""

from functools import partial

from tokenmill.engine.pipeline.context import Conductor
from tokenmill.engine.recipe.job import Job
from tokenmill.engine.sources import Listing, Shard
from tokenmill.engine.sources.download import Fetched, download_folders, fetch, remote_files
from tokenmill.engine.sources.listing.source import Listed, is_remote, list_all, list_remote, list_source
from tokenmill.tasks.runner import Call, Started, Step

LIST = Step("download", list_remote, Listed, lane="waiting", per_folder=True)
DOWNLOAD = Step("download", fetch, Fetched, lane="waiting")


def list_sources(conductor: Conductor) -> list[Listing]:
    """One listing for each source. The job loses a source that holds nothing but other sources' files."""
    conductor.job, listings = list_all(conductor.job, partial(_list_each, conductor))
    for source, listing in zip(conductor.job.recipe.sources, listings, strict=True):
        if source.data is not None:  # It was copied into the cache.
            conductor.session.cache.pin(file.sides[0].path for file in listing.files)
    return listings


def _list_each(conductor: Conductor, job: Job) -> list[Listing]:
    conductor.job = job
    numbers = range(len(job.recipe.sources))
    # Local sources come first, and need no worker: a mistake in one shows before any network is used.
    listings = {number: list_source(job, number, building=True) for number in numbers if not is_remote(job, number)}
    remote = [number for number in numbers if number not in listings]

    def describe(number: int) -> Call:
        return Call(f"list of {job.recipe.sources[number].public().path}", (number,))

    if remote:
        listings |= {number: listed.listing for number, listed in LIST.map(conductor, remote, describe)}
    return [listings[number] for number in numbers]


def start_download(conductor: Conductor, uncut: Shard) -> Started[Fetched]:
    files = [(file.place, file.path, file.stamp, file.checksum) for file in remote_files(uncut)]
    key, folders = (files, conductor.job.recipe.hub_cache_dir), download_folders(conductor.job, uncut)
    return DOWNLOAD.start(conductor, Call(uncut.label, (uncut,), key, pins=folders))
