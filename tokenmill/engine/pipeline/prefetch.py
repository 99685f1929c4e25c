"""`tokenmill download`: all that a build would fetch, ahead of it and without a server."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from tokenmill.engine import tokenizers
from tokenmill.engine.core.errors import StaleStateError, TokenmillError
from tokenmill.engine.recipe import Recipe
from tokenmill.engine.recipe.job import Folders, Job
from tokenmill.engine.sharding.groups import uncut_shards
from tokenmill.engine.sources.download import download_folders, fetch, remote_files
from tokenmill.engine.sources.listing.source import list_all, saved_listings
from tokenmill.engine.storage import cache
from tokenmill.engine.storage.lock import hold_folder

_AT_ONCE = 6


def prefetch(recipe: Recipe) -> Iterator[str]:
    """Fetch, and yield lines that tell of it."""
    if recipe.streaming:
        raise TokenmillError("A build with --streaming reads over the network and keeps nothing. Leave it out of both.")
    job = Job(recipe, Folders.of(recipe))
    with hold_folder(job.folders, wait=recipe.wait), cache.in_use(job.folders, recipe) as pins:
        job, listings = list_all(job)
        yield from (note for listing in listings for note in listing.notes)
        yield from _tokenizers(job, pins)
        shards = [uncut for each in enumerate(listings) for uncut in uncut_shards(job, *each) if remote_files(uncut)]
        pins.pin(path for number in range(len(listings)) for path in saved_listings(job, number))
        pins.pin(folder for uncut in shards for folder in download_folders(job, uncut))
        pool = ThreadPoolExecutor(_AT_ONCE)
        try:
            for uncut, fetched in zip(shards, pool.map(lambda uncut: fetch(job, uncut), shards), strict=True):
                yield f"{'Already have' if fetched.reused else 'Fetched'} {uncut.label} ({fetched.size:,} bytes)"
        except StaleStateError as reason:
            raise TokenmillError(f"{reason}. Run the same command again.") from None
        finally:
            pool.shutdown(cancel_futures=True)
    yield "A build with the same arguments now needs no network."


def _tokenizers(job: Job, pins: cache.Cache) -> Iterator[str]:
    recipe = job.recipe
    if recipe.trained_columns:
        # One side of a pair may still name its tokenizer.
        if not (name := recipe.tokenizer or recipe.target_tokenizer):
            return
        job = Job(recipe.model_copy(update={"tokenizer": name, "target_tokenizer": name}), job.folders)
    found = tokenizers.resolve(job)
    pins.pin(tokenizer.folder for tokenizer in found)
    for name in dict.fromkeys(tokenizer.name for tokenizer in found):
        yield f"Have the tokenizer {name}"
