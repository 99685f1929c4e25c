"""Take each source's share of the training tokens. Counts as part of the pack stage."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain

from tokenmill.engine.output.assign_files import output_key
from tokenmill.engine.packing import fitting
from tokenmill.engine.pipeline.context import Context
from tokenmill.engine.shaping import external_sort, interleave, mix, sample
from tokenmill.engine.shaping.emptiness import empty_source
from tokenmill.engine.shaping.external_sort import Batch
from tokenmill.engine.shaping.sample import Sampler, Survey
from tokenmill.engine.storage.slices import DocSlice, Selection, Stream
from tokenmill.tasks.runner import Call, Step

KEEP_FITTING = Step("pack", fitting.keep_fitting, Selection)
SURVEY = Step("pack", sample.survey, Survey)
TAKE_SAMPLE = Step("pack", sample.take_sample, Selection)
INTERLEAVE = Step("pack", interleave.interleave, Selection, per_folder=True)


def mix_sources(context: Context, runs: Iterable[DocSlice]) -> Iterator[DocSlice]:
    recipe = context.job.recipe
    sources: list[list[DocSlice]] = [[] for _ in recipe.sources]
    available, held_out = [0] * len(sources), set()
    for run, tokens in _fitting(context, runs):
        if run.stream.split == "train":
            sources[run.base[0]].append(run)
            available[run.base[0]] += tokens
        else:
            held_out.add(run.base[0])
            yield run

    epochs = [divmod(quota, had or 1) for quota, had in zip(mix.quotas(recipe, available), available, strict=True)]
    mixed = [each * whole for each, (whole, _) in zip(sources, epochs, strict=True)]
    taken = [tokens * whole for tokens, (whole, _) in zip(available, epochs, strict=True)]
    samplers = {source: Sampler(rest) for source, (_, rest) in enumerate(epochs) if rest}
    for (source, _), chosen in _sample(context, sources, samplers):
        mixed[source] += chosen.runs
        taken[source] += chosen.tokens
    mix.check_shares(recipe, taken)
    for source, (before, after) in enumerate(zip(sources, mixed, strict=True)):
        totals = {"mix.available": available[source], "mix.taken": taken[source]}
        context.ledger.add(source, mix.counts(before, after) | totals)
        if not after and source not in held_out:
            raise empty_source(recipe, source, context.ledger)

    if recipe.shuffle or recipe.separate_sources:
        yield from chain.from_iterable(mixed)
    else:
        yield from _interleave(context, mixed)


def _fitting(context: Context, runs: Iterable[DocSlice]) -> Iterator[tuple[DocSlice, int]]:
    """Each run, with how many of its tokens would be written."""
    if not fitting.may_not_fit(context.job.recipe):
        yield from ((run, run.tokens) for run in runs)
        return
    settings = output_key(context.job)
    for _, chosen in KEEP_FITTING.map(
        context, enumerate(runs), lambda each: Call(f"mix: measure run {each[0]}", (each[1],), (each[1], settings))
    ):
        context.ledger.update(chosen.ledger)
        yield from ((run, chosen.tokens) for run in chosen.runs)


def _interleave(context: Context, sources: list[list[DocSlice]]) -> Iterator[DocSlice]:
    streams: dict[Stream, list[list[DocSlice]]] = defaultdict(list)
    for runs in filter(None, sources):
        streams[runs[0].stream].append(runs)
    for members in streams.values():
        if len(members) == 1:
            yield from members[0]
            continue
        for _, chosen in INTERLEAVE.map(
            context,
            interleave.sections(context.job, members),
            lambda section: Call(f"mix: interleave {section.stream} section {section.number}", (section,), section),
        ):
            yield from chosen.runs


def _sample(
    context: Context, sources: list[list[DocSlice]], samplers: dict[int, Sampler]
) -> Iterator[tuple[tuple[int, Batch], Selection]]:
    recipe = context.job.recipe

    def batches(which: Iterable[int]) -> Iterator[tuple[int, Batch]]:
        for source in which:
            for batch in external_sort.batches(sources[source], lambda run: run.documents, sample.CAPACITY):
                yield source, batch

    def describe(each: tuple[int, Batch]) -> Call:
        source, batch = each
        sampler = samplers[source]
        action = "sample" if sampler.done else f"survey {len(sampler.rounds) + 1} of"
        label = f"mix: {action} source {source} from document {batch.first}"
        return Call(
            label, (batch, sampler.rounds), (batch, sampler.rounds, recipe.seed, recipe.chat and recipe.seq_len)
        )

    while undecided := [source for source, sampler in samplers.items() if not sampler.done]:
        for (source, _), survey in SURVEY.map(context, batches(undecided), describe):
            samplers[source].add(survey)
        for source in undecided:
            samplers[source].end_round()
    return TAKE_SAMPLE.map(context, batches(samplers), describe)
