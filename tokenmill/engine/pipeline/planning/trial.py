"""Put a sample of each source through the real stages, in a scratch folder, and scale up what comes out."""

import time
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import groupby, islice
from pathlib import Path

import numpy as np

from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.core.ledger import Ledger
from tokenmill.engine.core.runner import InlineRunner
from tokenmill.engine.core.splits import FileSet, Stream
from tokenmill.engine.encode.sentences.punkt import with_punkt
from tokenmill.engine.encode.settings import TokenizeSettings
from tokenmill.engine.encode.shard import ShardTokenizer
from tokenmill.engine.formats.base import Format
from tokenmill.engine.output.assign_files import RowRange
from tokenmill.engine.output.write import write_rows
from tokenmill.engine.packing.fitting import DropUnfit
from tokenmill.engine.pipeline.pack import pack
from tokenmill.engine.pipeline.shape import SELECTING, apply_steps
from tokenmill.engine.recipe.job import Folders, Job
from tokenmill.engine.shaping.mix import Mix
from tokenmill.engine.sharding.samples import sample
from tokenmill.engine.sources import Listing
from tokenmill.engine.storage import store
from tokenmill.engine.storage.slices import DocSlice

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
    taken: int | TokenmillError | None = None
    """If all of the input was seen: the tokens that the mix takes, or why it cannot be made."""


def run_trials(job: Job, listings: list[Listing], size: int, scratch: Path) -> list[Trial]:
    trials = [Trial() for _ in listings]
    aside = replace(job, folders=Folders(scratch, scratch, scratch))
    samples = [
        sampled
        for source, listing in enumerate(listings)
        for sampled in _tokenize(job, aside, trials[source], source, listing, size)
    ]
    if not all(trial.exact for trial in trials):
        # That samples overlap says little about their sources, so each goes through the stages alone.
        for doc_slice, scale in samples:
            _shape_and_write(aside, trials, [doc_slice], scale)
        return trials
    slices = _shape_and_write(aside, trials, [doc_slice for doc_slice, _ in samples], 1)
    if job.recipe.mixes:
        ledger, unordered = Ledger(), aside.with_options(shuffle=True)  # The mix then leaves the order to others.
        try:
            deque(apply_steps([DropUnfit, Mix], InlineRunner(), unordered, slices, ledger), maxlen=0)
            for source, trial in enumerate(trials):
                trial.taken = ledger[f"{source}.mix.taken"]
        except TokenmillError as error:
            trials[0].taken = error
    return trials


def _tokenize(
    job: Job, aside: Job, trial: Trial, source: int, listing: Listing, size: int
) -> Iterator[tuple[DocSlice, float]]:
    """A sample of each of the source's own splits, and how many times as large that split is."""
    for split in dict.fromkeys(file.split for file in listing.files):
        part = Listing(files=[file for file in listing.files if file.split == split])
        if not (total := sum(file.size for file in part.files)):
            continue
        began = time.process_time()
        sampled = sample(job, source, part, size)
        reading, seconds = time.process_time() - began, []
        texts = (text for _, records in sampled.parts for text in records.columns[0] if text)
        settings = TokenizeSettings.of(with_punkt(aside, islice(texts, _TEXTS_FOR_PUNKT)))
        with store.new_entry(settings, key := store.scratch_key("trial", source, split)) as entry:
            tokenizer = ShardTokenizer(settings, key, 0, entry, job.recipe.on_bad_record)
            for shard, records in sampled.parts:
                began = time.process_time()
                tokenizer.add(shard, records)
                seconds.append(time.process_time() - began)
            stored = tokenizer.finish(sampled.inflated)

        scale, counts = max(1, total / sampled.listed) if sampled.listed else 1, Counter(stored.counts)
        trial.exact &= scale < 1 + 1e-9
        trial.read["documents"] += counts["documents.read"] * scale
        trial.read["with_control_strings"] += counts["documents.with_control_strings"] * scale
        _count_drops(trial, counts, scale)
        recipe, stream = job.recipe, Stream(split or "train")
        drawn = recipe.option(recipe.sources[source], "sample_size")
        drawn = drawn if stream.split == "train" else recipe.held_out_sample_size
        if (most := recipe.option(recipe.sources[source], "limit") or drawn) and most < stored.documents * scale:
            trial.dropped["subsample" if drawn else "limit"] += stored.documents * scale - most
            scale, trial.exact = most / stored.documents, False
        # The first batches pay for loading code and filling caches, which a build does only once.
        trial.read["seconds"] += (reading + float(np.median(seconds or 0)) * len(seconds)) * scale
        trial.read["bytes"] += store.path_of(settings, key).stat().st_size * scale
        yield DocSlice(entry=key, source=source, stream=stream, documents=stored.documents, tokens=stored.tokens), scale


def _shape_and_write(job: Job, trials: list[Trial], slices: list[DocSlice], scale: float) -> list[DocSlice]:
    """Returns the slices that were written. They are not mixed, since a mix may repeat them thousands of times."""
    recipe, runner, ledger, shares = job.recipe, InlineRunner(), Ledger(), {}
    if scale > 1 and slices[0].stream.split == "train":
        # The few documents that a sample would hold out say less than the fractions themselves.
        shares = {"train": 1 - recipe.validation - recipe.test, "validation": recipe.validation, "test": recipe.test}
        job = job.with_options(validation=0, test=0)
    slices = list(apply_steps(SELECTING, runner, job, slices, ledger))
    for source, own in groupby(slices, lambda doc_slice: doc_slice.source):
        for window, packed in pack(runner, job, own, ledger):
            writer, whole = Format.of(job).writer, RowRange(window, FileSet(window.stream, 0, 1), 0, packed.items, None)
            for _ in range(2):  # The second time, all code is loaded.
                began = time.process_time()
                written = write_rows(writer, (whole,), [None])
            tokens = Ledger(written.fragments[0].ledger).report()["tokens"]
            found = {
                "seconds": time.process_time() - began,
                "bytes": written.size,
                "stored": tokens["written"] - tokens["added"],
                "padding": tokens.get("padding", 0),
                **{unit: written.fragments[0].counts.get(unit, 0) for unit in ("documents", "tokens", "rows")},
            }
            for split, share in (shares or {window.stream.split: 1}).items():
                for name, figure in found.items():
                    trials[source].splits[split][name] += figure * scale * share
    for name, count in ledger.items():
        source_number, _, entry = name.partition(".")
        _count_drops(trials[int(source_number)], {entry: count}, scale)
    return slices


def _count_drops(trial: Trial, counts: dict[str, int], scale: float) -> None:
    for name, count in counts.items():
        if name.startswith("documents.dropped."):
            trial.dropped[name.rpartition(".")[2]] += count * scale
