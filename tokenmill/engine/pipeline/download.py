"""Download: list the sources, and fetch what is not on this machine."""

from functools import partial

from tokenmill.engine.pipeline.context import Context
from tokenmill.engine.recipe.job import Job
from tokenmill.engine.sources import Listing, Shard
from tokenmill.engine.sources.download import Fetched, download_folders, fetch, remote_files
from tokenmill.engine.sources.listing.source import Listed, is_remote, list_all, list_remote, list_source
from tokenmill.tasks.runner import Call, Started, Step

LIST = Step("download", list_remote, Listed, lane="io", per_folder=True)
DOWNLOAD = Step("download", fetch, Fetched, lane="io")


def list_sources(context: Context) -> list[Listing]:
    """One listing for each source. The job loses a source that holds nothing but other sources' files."""
    context.job, listings = list_all(context.job, partial(_list_each, context))
    for source, listing in zip(context.job.recipe.sources, listings, strict=True):
        if source.data is not None:  # It was copied into the cache.
            context.session.cache.pin(file.sides[0].path for file in listing.files)
    return listings


def _list_each(context: Context, job: Job) -> list[Listing]:
    context.job = job
    numbers = range(len(job.recipe.sources))
    # Local sources come first, and need no worker: a mistake in one shows before any network is used.
    listings = {number: list_source(job, number, building=True) for number in numbers if not is_remote(job, number)}
    remote = [number for number in numbers if number not in listings]

    def describe(number: int) -> Call:
        return Call(f"list of {job.recipe.sources[number].public().path}", (number,))

    if remote:
        listings |= {number: listed.listing for number, listed in LIST.map(context, remote, describe)}
    return [listings[number] for number in numbers]


def start_download(context: Context, uncut: Shard) -> Started[Fetched]:
    files = [(file.place, file.path, file.signature, file.checksum) for file in remote_files(uncut)]
    key, folders = (files, context.job.recipe.hub_cache_dir), download_folders(context.job, uncut)
    return DOWNLOAD.start(context, Call(uncut.label, (uncut,), key, pins=folders))
