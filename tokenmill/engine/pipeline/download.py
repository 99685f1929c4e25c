"""Download: list the sources, and fetch what is not on this machine."""

from functools import partial

from tokenmill.engine.core.step import Call
from tokenmill.engine.pipeline.context import Context
from tokenmill.engine.recipe.job import Job
from tokenmill.engine.sources import Listing, Shard
from tokenmill.engine.sources.download import Fetched, download_folders, fetch
from tokenmill.engine.sources.from_recipe import list_settings
from tokenmill.engine.sources.listing.source import Listed, is_remote, list_all, list_remote, list_source


def list_sources(context: Context) -> list[Listing]:
    """One listing for each source. The job loses a source that holds nothing but other sources' files."""
    context.job, listings = list_all(context.job, partial(_list_each_source, context))
    for source, listing in zip(context.job.recipe.sources, listings, strict=True):
        if source.data is not None:  # It was copied into the cache.
            context.cache.pin(file.sides[0].path for file in listing.files)
    return listings


def _list_each_source(context: Context, job: Job) -> list[Listing]:
    context.job = job
    numbers = range(len(job.recipe.sources))
    # Local sources come first, and need no worker: a mistake in one shows before any network is used.
    listings = {number: list_source(job, number, building=True) for number in numbers if not is_remote(job, number)}
    remote = [number for number in numbers if number not in listings]

    def describe(number: int) -> Call[Listed]:
        return list_remote.call(f"list of {job.recipe.sources[number].public().path}", list_settings(job, number))

    listings |= {number: listed.listing for number, listed in context.runner.map(remote, describe)}
    return [listings[number] for number in numbers]


def download_call(uncut: Shard) -> Call[Fetched]:
    call = fetch.call(uncut.label, uncut.download, uncut.remote_files)
    call.pins = download_folders(uncut)
    return call
