"""Put a sample of one source through the real stages, in a scratch folder, and scale up what comes out."""

import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

import numpy as np

from tokenmill.engine import store
from tokenmill.engine.formats.base import FileSet
from tokenmill.engine.job import Folders, Job
from tokenmill.engine.ledger import Ledger
from tokenmill.engine.order import dedup, piles, select
from tokenmill.engine.order.runs import Run, Stream
from tokenmill.engine.order.windows import cut_windows
from tokenmill.engine.output.cuts import Cut, pack_window
from tokenmill.engine.output.write import write_cuts
from tokenmill.engine.packing import lead_in
from tokenmill.engine.sentences.punkt import with_punkt
from tokenmill.engine.sources import Listing
from tokenmill.engine.sources.preview import Sample, sample
from tokenmill.engine.tokenize import ShardTokenizer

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


def run_trial(job: Job, source: int, listing: Listing, size: int, scratch: Path) -> Trial:
    trial = Trial()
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
            _Stages(scratch_job, trial, source, split or "train", scale).run(sampled, reading)
    return trial


class _Stages:
    def __init__(self, job: Job, trial: Trial, source: int, split: str, scale: float) -> None:
        self.job, self.trial, self.source, self.split, self.scale = job, trial, source, split, scale
        self.shares: dict[str, float] = {}

    def run(self, sampled: Sample, reading: float) -> None:
        runs, ledger = [self._tokenize(sampled, reading)], Ledger()
        recipe, job = self.job.recipe, self.job
        if self.split == "train" and self.scale > 1:
            # The few documents that a sample would hold out say less than the fractions themselves.
            self.shares = {
                "train": 1 - recipe.validation - recipe.test,
                "validation": recipe.validation,
                "test": recipe.test,
            }
            job = replace(job, recipe=recipe.model_copy(update={"validation": 0, "test": 0}))
        if recipe.dedup and runs[0].documents:
            batch = piles.Batch(runs, 0, runs[0].documents)
            hashes = piles.Stretch((dedup.pile_hashes(job, batch).key,), 0, piles.ALL_KEYS - 1)
            chosen = dedup.drop_copies(job, batch, piles.Stretch((dedup.pile_places(job, hashes).key,), 0, hashes.high))
            runs, ledger = chosen.runs, Ledger(chosen.ledger)
        if select.settings(job.recipe) and runs[0].documents:
            chosen = select.select(job, runs[0])
            runs = chosen.runs
            ledger.update(chosen.ledger)
        self._write(runs, ledger)
        self._count_drops(ledger.report()["documents"]["dropped"], self.scale)

    def _tokenize(self, sampled: Sample, reading: float) -> Run:
        key, seconds = piles.scratch_key("trial", self.source, self.split), []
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
        self._count_drops(
            Ledger({f"0.{name}": n for name, n in counts.items()}).report()["documents"]["dropped"], scale
        )

        recipe = self.job.recipe
        source = recipe.sources[self.source]
        drawn = recipe.option(source, "sample_size") if self.split == "train" else recipe.held_out_sample_size
        if (most := recipe.option(source, "limit") or drawn) and most < stored.documents * scale:
            self.trial.dropped["subsample" if drawn else "limit"] += stored.documents * scale - most
            self.scale, self.trial.exact = most / stored.documents, False
            read["seconds"] *= self.scale / scale
        read["bytes"] += store.path_of(self.job, key).stat().st_size * self.scale
        return Run(
            entry=key,
            base=(self.source, 0, 0),
            stream=Stream(self.split),
            documents=stored.documents,
            tokens=stored.tokens,
        )

    def _count_drops(self, drops: dict[str, int], scale: float) -> None:
        for reason, count in drops.items():
            self.trial.dropped[reason] += count * scale

    def _write(self, runs: list[Run], ledger: Ledger) -> None:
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
