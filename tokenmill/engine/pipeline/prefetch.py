"""`tokenmill download`: a build's download stage, ahead of the build and without a server."""

from collections.abc import Iterator

from tokenmill.engine.core.errors import StaleStateError, TokenmillError
from tokenmill.engine.pipeline.context import Context, open_context
from tokenmill.engine.pipeline.download import download_call, list_sources
from tokenmill.engine.pipeline.reporter import Reporter
from tokenmill.engine.pipeline.resolve import resolve_tokenizers
from tokenmill.engine.recipe import Recipe
from tokenmill.engine.sharding.groups import uncut_shards
from tokenmill.engine.tokenizers.settings import settings_by_column


def prefetch(recipe: Recipe) -> Iterator[str]:
    """Fetch, and yield lines that tell of it."""
    if recipe.streaming:
        raise TokenmillError("A build with --streaming reads over the network and keeps nothing. Leave it out of both.")
    with open_context(recipe, Reporter()) as context:
        listings = list_sources(context)
        yield from (note for listing in listings for note in listing.notes)
        yield from _tokenizers(context)
        job = context.job
        shards = (uncut for number, listing in enumerate(listings) for uncut in uncut_shards(job, number, listing))
        try:
            for uncut, fetched in context.runner.map((uncut for uncut in shards if uncut.remote_files), download_call):
                yield f"{'Already have' if fetched.reused else 'Fetched'} {uncut.label} ({fetched.size:,} bytes)"
        except StaleStateError as reason:
            raise TokenmillError(f"{reason}. Run the same command again.") from None
    yield "A build with the same arguments now needs no network."


def _tokenizers(context: Context) -> Iterator[str]:
    job, recipe = context.job, context.job.recipe
    if recipe.trained_columns:
        # One side of a pair may still name its tokenizer.
        if not (name := recipe.tokenizer or recipe.target_tokenizer):
            return
        job = job.with_options(tokenizer=name, target_tokenizer=name)
    found = context.runner.run(resolve_tokenizers.call("tokenizer", settings_by_column(job), 0)).tokenizers
    yield from dict.fromkeys(f"Have the tokenizer {tokenizer.name}" for tokenizer in found)
