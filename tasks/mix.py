"""Take each source's share of the training tokens. Counts as part of the pack stage."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain

from tokenmill.engine.order import interleave, mix, piles, sample
from tokenmill.engine.order.piles import Batch
from tokenmill.engine.order.runs import Chosen, Run, Stream
from tokenmill.engine.order.sample import Sampler, Survey
from tokenmill.tasks.conductor import Conductor
from tokenmill.tasks.step import Call, Step

SURVEY = Step("pack", sample.survey, Survey)
TAKE_SAMPLE = Step("pack", sample.take_sample, Chosen)
INTERLEAVE = Step("pack", interleave.interleave, Chosen, per_folder=True)


def mix_sources(conductor: Conductor, runs: Iterable[Run]) -> Iterator[Run]:
    recipe = conductor.job.recipe
    sources: list[list[Run]] = [[] for _ in recipe.sources]
    for run in runs:
        if run.stream.split == "train":
            sources[run.base[0]].append(run)
        else:
            yield run

    available = [_totals(each)[1] for each in sources]
    epochs = [divmod(quota, had or 1) for quota, had in zip(mix.quotas(recipe, available), available, strict=True)]
    mixed = [each * whole for each, (whole, _) in zip(sources, epochs, strict=True)]
    for run in _sample(conductor, sources, {source: Sampler(rest) for source, (_, rest) in enumerate(epochs) if rest}):
        mixed[run.base[0]].append(run)
    mix.check_shares(recipe, [_totals(each)[1] for each in mixed])
    for source, (before, after) in enumerate(zip(sources, mixed, strict=True)):
        conductor.ledger.add(source, mix.counts(_totals(before), _totals(after)))

    if recipe.shuffle or recipe.separate_sources:
        yield from chain.from_iterable(mixed)
    else:
        yield from _interleave(conductor, mixed)


def _interleave(conductor: Conductor, sources: list[list[Run]]) -> Iterator[Run]:
    streams: dict[Stream, list[list[Run]]] = defaultdict(list)
    for runs in filter(None, sources):
        streams[runs[0].stream].append(runs)
    for members in streams.values():
        if len(members) == 1:
            yield from members[0]
            continue
        for _, chosen in INTERLEAVE.map(
            conductor,
            interleave.sections(conductor.job, members),
            lambda section: Call(f"mix: interleave {section.stream} section {section.number}", (section,), section),
        ):
            yield from chosen.runs


def _totals(runs: list[Run]) -> tuple[int, int]:
    return sum(run.documents for run in runs), sum(run.tokens for run in runs)


def _sample(conductor: Conductor, sources: list[list[Run]], samplers: dict[int, Sampler]) -> Iterator[Run]:
    def batches(which: Iterable[int]) -> Iterator[tuple[int, Batch]]:
        for source in which:
            for batch in piles.batches(sources[source], lambda run: run.documents, sample.CAPACITY):
                yield source, batch

    def describe(each: tuple[int, Batch]) -> Call:
        source, batch = each
        sampler = samplers[source]
        action = "sample" if sampler.done else f"survey {len(sampler.rounds) + 1} of"
        label = f"mix: {action} source {source} from document {batch.first}"
        return Call(label, (batch, sampler.rounds), (batch, sampler.rounds, conductor.job.recipe.seed))

    while undecided := [source for source, sampler in samplers.items() if not sampler.done]:
        for (source, _), survey in SURVEY.map(conductor, batches(undecided), describe):
            samplers[source].add(survey)
        for source in undecided:
            samplers[source].end_round()
    for _, chosen in TAKE_SAMPLE.map(conductor, batches(samplers), describe):
        yield from chosen.runs
