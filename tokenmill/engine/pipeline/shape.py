"""Choose and order the stored documents. Counts as part of the pack stage."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial

from msgspec.structs import replace

from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.formats.blend import source_groups
from tokenmill.engine.pipeline.context import Context
from tokenmill.engine.pipeline.mix import mix_sources
from tokenmill.engine.recipe.job import Job
from tokenmill.engine.shaping import dedup, external_sort, holdout, leaks, shuffle
from tokenmill.engine.shaping.emptiness import check_nonempty
from tokenmill.engine.shaping.external_sort import Batch, KeyRange, Piled, SortedChunk, SortedRun
from tokenmill.engine.storage import indirect
from tokenmill.engine.storage.slices import DocSlice, Selection, Stream
from tokenmill.tasks.runner import Call, Step

SELECT = Step("pack", holdout.select, Selection)

# Piles lie in the staging folder and go with it, so the records of their tasks do too.
PILE_HASHES = Step("pack", dedup.pile_hashes, Piled, per_folder=True)
MERGE_HASHES = Step("pack", dedup.merge_hashes, Piled, per_folder=True)
PILE_PLACES = Step("pack", dedup.pile_places, Piled, per_folder=True)
MERGE_PLACES = Step("pack", dedup.merge_places, Piled, per_folder=True)
DROP_COPIES = Step("pack", dedup.drop_copies, Selection, per_folder=True)
DROP_LEAKS = Step("pack", leaks.drop_leaks, Selection, per_folder=True)
PILE_DOCUMENTS = Step("pack", shuffle.pile_documents, Piled, per_folder=True)
MERGE_DOCUMENTS = Step("pack", shuffle.merge_documents, Piled, per_folder=True)
WEAVE_DOCUMENTS = Step("pack", shuffle.weave_documents, Selection, per_folder=True)


def arrange(context: Context, runs: Iterable[DocSlice]) -> Iterable[DocSlice]:
    """Each stream's runs in their final order."""
    recipe = context.job.recipe
    runs = (run for run in runs if run.documents)
    if recipe.dedup:
        runs = _dedup(context, runs)
    elif recipe.keep_splits:
        runs = _drop_leaks(context, runs)
    if settings := holdout.settings(recipe):
        runs = _select(context, runs, settings)
    runs = check_nonempty(recipe, runs, context.ledger)
    if recipe.mixes:
        runs = mix_sources(context, runs)
    if recipe.separate_sources:
        runs = _separate(context.job, runs)
    if recipe.shuffle:
        runs = _shuffle(context, runs)
    return runs


def _select(context: Context, runs: Iterable[DocSlice], settings: object) -> Iterator[DocSlice]:
    for _, chosen in SELECT.map(
        context,
        enumerate(runs),
        lambda each: Call(f"select from shard {each[0]}", (each[1],), (each[1], settings)),
    ):
        context.ledger.update(chosen.ledger)
        yield from chosen.runs


def _dedup(context: Context, runs: Iterable[DocSlice]) -> Iterator[DocSlice]:
    hashed = list(
        PILE_HASHES.map(
            context,
            external_sort.batches(runs, lambda run: run.documents, dedup.CAPACITY),
            lambda batch: Call(f"dedup: hash from document {batch.first}", (batch,), batch),
        )
    )
    if not hashed:
        return
    total = sum(batch.documents for batch, _ in hashed)
    hashes = [SortedRun([SortedChunk(piled.key)], batch.documents) for batch, piled in hashed]
    hashes = _merge_down(context, MERGE_HASHES, "dedup: merge hashes", hashes, dedup.CAPACITY)

    found = PILE_PLACES.map(context, external_sort.stretches(hashes, dedup.CAPACITY), partial(_call, "dedup: compare"))
    places = [SortedRun([SortedChunk(piled.key)], dedup.CAPACITY) for _, piled in found]
    places = _merge_down(context, MERGE_PLACES, "dedup: merge places", places, dedup.CAPACITY, total)

    def describe(batch: Batch) -> Call:
        arguments = batch, external_sort.stretch(places, batch.first, batch.first + batch.documents - 1)
        return Call(f"dedup: drop from document {batch.first}", arguments, arguments)

    for _, chosen in DROP_COPIES.map(context, (batch for batch, _ in hashed), describe):
        context.ledger.update(chosen.ledger)
        yield from chosen.runs


def _drop_leaks(context: Context, runs: Iterable[DocSlice]) -> Iterator[DocSlice]:
    runs = list(runs)
    hashed = PILE_HASHES.map(
        context,
        external_sort.batches(
            (run for run in runs if run.stream.split != "train"), lambda run: run.documents, dedup.CAPACITY
        ),
        lambda batch: Call(f"leaks: hash from held-out document {batch.first}", (batch,), batch),
    )
    held_out = tuple(piled.key for _, piled in hashed)
    emptied = {run.stream.split for run in runs}
    for _, chosen in DROP_LEAKS.map(
        context,
        external_sort.batches(runs, lambda run: run.documents, dedup.CAPACITY),
        lambda batch: Call(f"leaks: drop from document {batch.first}", (batch, held_out), (batch, held_out)),
    ):
        context.ledger.update(chosen.ledger)
        emptied -= {run.stream.split for run in chosen.runs}
        yield from chosen.runs
    if emptied:
        raise TokenmillError(
            "The train split would be empty: all of its documents are in a validation or test split too. "
            "Check the sources, or leave out --keep-splits."
        )


def _separate(job: Job, runs: Iterable[DocSlice]) -> Iterator[DocSlice]:
    groups = source_groups(job.recipe)
    return (replace(run, stream=Stream(run.stream.split, groups[run.base[0]])) for run in runs)


def _shuffle(context: Context, runs: Iterable[DocSlice]) -> Iterator[DocSlice]:
    job = context.job
    streams: dict[Stream, list[SortedRun]] = defaultdict(list)
    for batch, piled in PILE_DOCUMENTS.map(
        context,
        external_sort.batches(runs, partial(indirect.weigh, job), shuffle.CAPACITY, by=lambda run: run.stream),
        lambda batch: Call(
            f"shuffle {batch.runs[0].stream} from document {batch.first}", (batch,), (batch, job.recipe.seed)
        ),
    ):
        streams[batch.runs[0].stream].append(SortedRun([SortedChunk(piled.key)], batch.weight))

    for stream, sequences in streams.items():
        streams[stream] = _merge_down(context, MERGE_DOCUMENTS, f"shuffle {stream}", sequences, shuffle.CAPACITY)
    for _, chosen in WEAVE_DOCUMENTS.map(
        context,
        ((stream, each) for stream in streams for each in external_sort.stretches(streams[stream], shuffle.CAPACITY)),
        lambda each: Call(f"shuffle {each[0]}: order keys from {each[1].low:x}", each, each),
    ):
        yield from chosen.runs


def _merge_down(
    context: Context,
    step: Step[Piled],
    label: str,
    sequences: list[SortedRun],
    capacity: int,
    keys: int = external_sort.ALL_KEYS,
) -> list[SortedRun]:
    """Merge, level by level, until one task can read from all the sequences that are left."""
    while len(groups := external_sort.merge_groups(sequences)) > 1:
        sequences = [SortedRun([], sum(member.weight for member in group)) for group in groups]
        for (number, stretch), piled in step.map(
            context,
            (
                (number, each)
                for number, group in enumerate(groups)
                for each in external_sort.stretches(group, capacity, keys)
            ),
            lambda each: _call(f"{label}, group {each[0]} of {len(groups)}", each[1]),
        ):
            sequences[number].piles.append(SortedChunk(piled.key, stretch.low))
    return sequences


def _call(label: str, stretch: KeyRange) -> Call:
    return Call(f"{label}, keys from {stretch.low:x}", (stretch,), stretch)
