"""Adds up the tokenized shards, in order, as the flow sees them go by."""

import os
from collections.abc import Iterable

from msgspec.structs import astuple, replace

from tokenmill import __version__
from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.core.files import key_of
from tokenmill.engine.core.ledger import Ledger
from tokenmill.engine.core.splits import Stream
from tokenmill.engine.core.step import CACHE_VERSION, identity_of
from tokenmill.engine.encode.settings import TokenizeSettings
from tokenmill.engine.encode.shard import HashSums, StoredShard
from tokenmill.engine.output.support import Rejecting
from tokenmill.engine.recipe import Recipe
from tokenmill.engine.recipe.job import Job
from tokenmill.engine.shaping.emptiness import empty_source
from tokenmill.engine.sources import Listing, Shard
from tokenmill.engine.storage.slices import DocSlice


class TokenizeTotals:
    def __init__(self, job: Job, listings: list[Listing]) -> None:
        self.job, self.listings, self.settings = job, listings, TokenizeSettings.of(job)
        files = [[(file.name, file.signature, file.split) for file in listing.files] for listing in listings]
        # A blend file holds absolute paths, so moving the folder outdates it.
        layout = os.path.relpath(job.folders.out, "/" if job.recipe.separate_sources else job.folders.manifest_dir)
        found = identity_of([self.settings, job.tokenizers])
        self.key = key_of(__version__, CACHE_VERSION, job.recipe.data_settings(), found, layout, files)
        """The same key means the same build, and takes no reading to find."""
        self.ledger = Ledger()
        self.rejecting: list[Rejecting] = []
        self.size = self.audited = self.routed = 0
        self._sums = [HashSums() for _ in listings]
        self._sizes = [0] * len(listings)
        """For each source, the listed bytes that its shards so far account for."""
        self._file = (-1, -1)
        self._lines_before = 0

    def add(self, shard: Shard, stored: StoredShard) -> list[DocSlice]:
        if self._file != (shard.source, shard.first_file):
            self._check_not_empty(filter(self._is_all_seen, range(max(0, self._file[0]), shard.source)))
            self._file, self._lines_before = (shard.source, shard.first_file), 0
        recipe = self.job.recipe
        language = recipe.sources[shard.source].language
        whole = DocSlice(
            entry=stored.key,
            source=shard.source,
            file=shard.first_file,
            line=self._lines_before,
            stream=Stream(shard.split or "train", language or ""),
            documents=stored.documents,
            tokens=stored.tokens,
        )
        self._lines_before += stored.last_line
        self.ledger.add(shard.source, stored.counts)
        self.size += stored.size
        self.audited += stored.audited
        self.routed += stored.routed
        if stored.last_rejected_file is not None:
            files = self.listings[shard.source].files[shard.first_file :][: stored.last_rejected_file + 1]
            self.rejecting.append(Rejecting(whole, [file.name for file in files]))
        self._sums[shard.source] += stored.hash_sums
        self._sizes[shard.source] += shard.progress
        slices = [replace(whole, extent=part, documents=part.documents, tokens=part.tokens) for part in stored.extents]
        return slices or [whole]

    def fingerprint(self, source: int) -> str:
        """Of a source's texts and their order, however it was sharded, named or compressed."""
        return key_of(*astuple(self._sums[source]))

    def finish(self) -> None:
        self._check_not_empty(range(len(self._sums)))
        holding = self.ledger.report()["documents"].get("with_control_strings", 0)
        check_control_strings(self.job.recipe, holding, sum(sums.count for sums in self._sums))

    def _is_all_seen(self, source: int) -> bool:
        """A file that fails is passed over at first, and its source must not be taken for empty."""
        files = self.listings[source].files
        sizes_known = all(side.size or not side.is_remote for file in files for side in file.sides)
        return sizes_known and self._sizes[source] >= sum(file.size for file in files)

    def _check_not_empty(self, sources: Iterable[int]) -> None:
        for source in sources:
            if not self._sums[source].count:
                raise empty_source(self.job.recipe, source, self.ledger)


def check_control_strings(recipe: Recipe, holding: int, total: int) -> None:
    if recipe.special_tokens is None and not recipe.chat and 2 * holding > total:
        raise TokenmillError(
            f"{holding:,} of {total:,} documents hold one of the tokenizer's control strings, as rendered chat "
            "text does. Pass --special-tokens parse to turn them into their ids, or --special-tokens text to "
            "keep them as text."
        )
