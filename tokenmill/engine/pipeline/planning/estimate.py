"""What a whole build comes to, from trials of its sources."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.core.splits import SPLITS
from tokenmill.engine.encode.settings import TokenizeSettings
from tokenmill.engine.pipeline.planning.trial import Figures, Trial, run_trials
from tokenmill.engine.recipe.job import Job
from tokenmill.engine.shaping.mix import Mix
from tokenmill.engine.sharding.groups import known_keys
from tokenmill.engine.sources import Listing
from tokenmill.engine.storage import store

_SAMPLE_SIZE = 1 << 23
_SMALLEST_SAMPLE = 1 << 18


@dataclass
class Estimate:
    job: Job
    listings: list[Listing]
    trials: list[Trial]
    epochs: list[float]
    """How much of each source's training split the mix takes."""

    @classmethod
    def sampled(cls, job: Job, listings: list[Listing]) -> "Estimate":
        size = max(_SMALLEST_SAMPLE, _SAMPLE_SIZE // len(listings))
        with TemporaryDirectory(prefix="tokenmill-plan-") as scratch:
            trials = run_trials(job, listings, size, Path(scratch))
        return cls(job, listings, trials, [1.0] * len(listings))

    @property
    def exact(self) -> bool:
        return all(trial.exact for trial in self.trials)

    def mixed(self, leeway: float = 1) -> "Estimate":
        """Raises TokenmillError if the mix cannot be made even of sources `leeway` times as large."""
        if not self.job.recipe.mixes:
            return self
        available = [round(trial.splits["train"]["stored"] * leeway) for trial in self.trials]
        if isinstance(self.trials[0].taken, TokenmillError):
            raise self.trials[0].taken
        taken = [trial.taken for trial in self.trials if isinstance(trial.taken, int)]
        pairs = zip(taken or Mix.of(self.job).quotas(available), available, strict=True)
        stretch = leeway if self.job.recipe.token_budget else 1
        return replace(self, epochs=[quota / (had or 1) * stretch for quota, had in pairs])

    def of_source(self, source: int) -> Iterator[tuple[str, Figures]]:
        for split, figures in self.trials[source].splits.items():
            times = self.epochs[source] if split == "train" else 1
            yield split, defaultdict(float, {name: figure * times for name, figure in figures.items()})

    @property
    def splits(self) -> dict[str, Figures]:
        totals: dict[str, Figures] = {split: defaultdict(float) for split in SPLITS}
        for source in range(len(self.trials)):
            for split, figures in self.of_source(source):
                for name, figure in figures.items():
                    totals[split][name] += figure
        recipe = self.job.recipe
        for figures in totals.values():
            if recipe.packing_spec.continuous and recipe.seq_len:
                # Only the very last row is short, not that of every sample.
                figures["rows"] = -(-round(figures["tokens"]) // recipe.seq_len)
                figures["padding"] = (figures["rows"] * recipe.seq_len - round(figures["tokens"])) * recipe.padded
        return {split: figures for split, figures in totals.items() if figures["tokens"]}

    def total(self, name: str) -> float:
        return sum(figures[name] for figures in self.splits.values())

    def cached_share(self, source: int) -> float:
        """How much of a source has its tokens in the cache, as far as is known without reading it."""
        job, listing = self.job, self.listings[source]
        try:
            known = list(known_keys(job, source, listing))
        except TokenmillError:
            return 0
        settings = TokenizeSettings.of(job)
        tokens_key = settings.identity
        entries = ((size, store.path_of(settings, store.entry_key(key, tokens_key))) for size, key in known if key)
        cached = sum(size for size, path in entries if path.exists())
        return cached / (sum(size for size, _ in known) or 1)
