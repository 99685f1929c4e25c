"""Put a sample of each source through the real stages, in a scratch folder, and scale up what comes out."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

import numpy as np

from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.core.ledger import Ledger, nested
from tokenmill.engine.encode.sentences.punkt import with_punkt
from tokenmill.engine.encode.shard import ShardTokenizer
from tokenmill.engine.formats.base import FileSet
from tokenmill.engine.output.assign_files import Cut, pack_window
from tokenmill.engine.output.write import write_cuts
from tokenmill.engine.packing import fitting, lead_in
from tokenmill.engine.packing.windows import cut_windows
from tokenmill.engine.recipe.job import Folders, Job
from tokenmill.engine.shaping import dedup, external_sort, holdout, leaks, mix
from tokenmill.engine.shaping import sample as sampling
from tokenmill.engine.sources import Listing
from tokenmill.engine.sources.preview import Sample, sample
from tokenmill.engine.storage import store
from tokenmill.engine.storage.slices import DocSlice, Stream

Figures = defaultdict[str, float]
_TEXTS_FOR_PUNKT = 100


@dataclass
class Trial:
    """What to expect of a whole source."""

    exact: bool = True
    """The sample was all of it."""
    read: Figures = field(default_factory=lambda: defaultdict(float))
    """Its documents, tokens, stored bytes and seconds up to the store, and those that hold control strings."""
    dropped: Figures = field(default_factory=lambda: defaultdict(float))
    splits: dict[str, Figures] = field(default_factory=lambda: defaultdict(lambda: defaultdict(float)))
    """For each split: documents, tokens, padding, rows, bytes and seconds; and tokens as they are stored."""
    taken: int | None = None
    """The tokens that the mix takes, if all of the input was seen."""


def run_trials(job: Job, listings: list[Listing], size: int, scratch: Path) -> list[Trial]:
    trials = [Trial() for _ in listings]
    parts = [
        part
        for source, listing in enumerate(listings)
        for part in _tokenized(job, trials[source], source, listing, size, scratch)
    ]
    job, exact = replace(job, folders=Folders(scratch, scratch, scratch)), all(trial.exact for trial in trials)
    if job.recipe.dedup:
        # That samples overlap says little about their sources.
        for group in [parts] if exact else [[part] for part in parts]:
            _drop_copies(job, group)
    elif job.recipe.keep_splits and exact:
        _drop_leaks(job, parts)
    training: list[list[DocSlice]] = [[] for _ in listings]
    for part in parts:
        training[part.source] += [run for run in part.finish() if run.stream.split == "train"]
    if exact and job.recipe.mixes:
        with suppress(TokenmillError):  # The estimate meets the same fault, and reports it.
            for trial, tokens in zip(trials, _taken(job, training), strict=True):
                trial.taken = tokens
    return trials


def _drop_copies(job: Job, parts: list["_Stages"]) -> None:
    if (batch := _batch_of(parts)).runs:
        hashes = external_sort.KeyRange((dedup.pile_hashes(job, batch).key,), 0, external_sort.ALL_KEYS - 1)
        places = external_sort.KeyRange((dedup.pile_places(job, hashes).key,), 0, hashes.high)
        _narrow(parts, dedup.drop_copies(job, batch, places).runs, "duplicate")


def _drop_leaks(job: Job, parts: list["_Stages"]) -> None:
    if (held_out := _batch_of([part for part in parts if part.split != "train"])).runs:
        chosen = leaks.drop_leaks(job, _batch_of(parts), (dedup.pile_hashes(job, held_out).key,))
        _narrow(parts, chosen.runs, leaks.REASON)


def _batch_of(parts: list["_Stages"]) -> external_sort.Batch:
    runs = [run for part in parts for run in part.runs]
    return external_sort.Batch(runs, 0, sum(run.documents for run in runs))


def _narrow(parts: list["_Stages"], kept: list[DocSlice], reason: str) -> None:
    left = {run.entry: run for run in kept}
    for part in parts:
        before = sum(run.documents for run in part.runs)
        part.runs = [left[run.entry] for run in part.runs if run.entry in left]
        if dropped := before - sum(run.documents for run in part.runs):
            part.trial.dropped[reason] += dropped * part.scale


def _taken(job: Job, sources: list[list[DocSlice]]) -> Iterator[int]:
    """The tokens that the build's own sampling takes from each source's training runs."""
    available = [sum(run.tokens for run in runs) for runs in sources]
    if fitting.may_not_fit(job.recipe):
        fitted = [[fitting.keep_fitting(job, run) for run in runs] for runs in sources]
        available = [sum(each.tokens for each in chosen) for chosen in fitted]
        sources = [[run for each in chosen for run in each.runs] for chosen in fitted]
    for runs, had, quota in zip(sources, available, mix.quotas(job.recipe, available), strict=True):
        batch, rest = external_sort.Batch(runs, 0), quota % (had or 1)
        sampler = sampling.Sampler(rest)
        while not sampler.done:
            sampler.add(sampling.survey(job, batch, sampler.rounds))
            sampler.end_round()
        yield quota - rest + sampling.take_sample(job, batch, sampler.rounds).tokens


def _tokenized(job: Job, trial: Trial, source: int, listing: Listing, size: int, scratch: Path) -> Iterator["_Stages"]:
    for split in dict.fromkeys(file.split for file in listing.files):
        part = Listing(files=[file for file in listing.files if file.split == split])
        if total := sum(file.size for file in part.files):
            began = time.process_time()
            sampled = sample(job, source, part, size)
            reading = time.process_time() - began
            scale = max(1, total / sampled.listed) if sampled.listed else 1
            trial.exact &= scale < 1 + 1e-9
            texts = (text for _, records in sampled.parts for text in records.columns[0] if text)
            scratch_job = replace(job, folders=Folders(scratch, scratch, scratch))
            scratch_job = with_punkt(scratch_job, islice(texts, _TEXTS_FOR_PUNKT))
            stages = _Stages(scratch_job, trial, source, split or "train", scale)
            stages.tokenize(sampled, reading)
            yield stages


class _Stages:
    def __init__(self, job: Job, trial: Trial, source: int, split: str, scale: float) -> None:
        self.job, self.trial, self.source, self.split, self.scale = job, trial, source, split, scale
        self.shares: dict[str, float] = {}
        self.runs: list[DocSlice] = []
        """One, or none if no document is left."""

    def finish(self) -> list[DocSlice]:
        """Select, pack and write. Returns the runs that were written."""
        runs, ledger = self.runs, Ledger()
        recipe, job = self.job.recipe, self.job
        if self.split == "train" and self.scale > 1:
            # The few documents that a sample would hold out say less than the fractions themselves.
            self.shares = {
                "train": 1 - recipe.validation - recipe.test,
                "validation": recipe.validation,
                "test": recipe.test,
            }
            job = replace(job, recipe=recipe.model_copy(update={"validation": 0, "test": 0}))
        if holdout.settings(job.recipe) and runs:
            chosen = holdout.select(job, runs[0])
            runs = chosen.runs
            ledger.update(chosen.ledger)
        self._write(runs, ledger)
        self._count_drops(ledger.report()["documents"]["dropped"], self.scale)
        return runs

    def tokenize(self, sampled: Sample, reading: float) -> None:
        key, seconds = external_sort.scratch_key("trial", self.source, self.split), []
        with store.new_entry(self.job, key) as entry:
            tokenizer = ShardTokenizer(self.job, key, sampled.inflated, 0, entry)
            for shard, records in sampled.parts:
                began = time.process_time()
                tokenizer.add(shard, records)
                seconds.append(time.process_time() - began)
            stored = tokenizer.finish()
        counts, read, scale = Counter(stored.counts), self.trial.read, self.scale
        read["documents"] += counts["documents.read"] * scale
        read["with_control_strings"] += counts["documents.with_control_strings"] * scale
        # The first batches pay for loading code and filling caches, which a build does only once.
        read["seconds"] += (reading + float(np.median(seconds or 0)) * len(seconds)) * scale
        self._count_drops(nested(counts)["documents"]["dropped"], scale)

        recipe = self.job.recipe
        source = recipe.sources[self.source]
        drawn = recipe.option(source, "sample_size") if self.split == "train" else recipe.held_out_sample_size
        if (most := recipe.option(source, "limit") or drawn) and most < stored.documents * scale:
            self.trial.dropped["subsample" if drawn else "limit"] += stored.documents * scale - most
            self.scale, self.trial.exact = most / stored.documents, False
            read["seconds"] *= self.scale / scale
        read["bytes"] += store.path_of(self.job, key).stat().st_size * self.scale
        if stored.documents:
            base, stream = (self.source, 0, 0), Stream(self.split)
            self.runs = [
                DocSlice(entry=key, base=base, stream=stream, documents=stored.documents, tokens=stored.tokens)
            ]

    def _count_drops(self, drops: dict[str, int], scale: float) -> None:
        for reason, count in drops.items():
            self.trial.dropped[reason] += count * scale

    def _write(self, runs: list[DocSlice], ledger: Ledger) -> None:
        for window in cut_windows(runs, lead_in(self.job)):
            packed = pack_window(self.job, window)
            ledger.update(packed.dropped)
            cut = Cut(window, FileSet(window.stream, 0, 1), 0, packed.weight, None)
            for _ in range(2):  # The second time, all code is loaded.
                began = time.process_time()
                written = write_cuts(self.job, (cut,), "trial")
            counted = Ledger(written.parts[0].ledger).report()["tokens"]
            found = {
                "seconds": time.process_time() - began,
                "bytes": written.size,
                "stored": counted.get("written", 0) - counted.get("added", 0),
                "padding": counted.get("padding", 0),
                **{unit: written.parts[0].counts.get(unit, 0) for unit in ("documents", "tokens", "rows")},
            }
            self._add(window.stream, found)

    def _add(self, stream: Stream, found: dict[str, float]) -> None:
        for split, share in (self.shares or {stream.split: 1}).items():
            for name, figure in found.items():
                self.trial.splits[split][name] += figure * self.scale * share
