"""The running count behind --limit and --sample-size, for one source."""

from collections import Counter

from tokenmill.engine.recipe import Recipe
from tokenmill.engine.sources.model import Quota, Shard


class Quotas:
    def __init__(self, recipe: Recipe, number: int) -> None:
        source = recipe.sources[number]
        self.limit: int | None = recipe.option(source, "limit")
        self._sample_sizes = recipe.option(source, "sample_size"), recipe.held_out_sample_size
        self._seed, self._stops = recipe.subsample_seed, recipe.streaming
        self._counts = Counter[str | None]()
        self._before: dict[int, int] = {}

    def sample_size(self, uncut: Shard) -> int | None:
        """If set, every file of the shard's split must be counted before any is cut."""
        return self._sample_sizes[uncut.split not in (None, "train")]

    def add(self, uncut: Shard, eligible: int) -> None:
        """Enter a file's count. Files must come in order until the limit is reached."""
        self._before[uncut.first_file] = self._counts[uncut.split]
        self._counts[uncut.split] += eligible

    def of(self, uncut: Shard) -> Quota | None:
        counted = self._counts[uncut.split]
        if self.limit:
            return Quota(self.limit, min(counted, self.limit), stops=self._stops)
        size = self.sample_size(uncut)
        return Quota(size, self._before[uncut.first_file], counted, self._seed) if size and size < counted else None

    def depends_on_earlier_files(self, uncut: Shard) -> bool:
        return self.limit is not None and self._counts[uncut.split] < self.limit
