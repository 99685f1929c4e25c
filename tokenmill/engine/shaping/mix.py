"""Take each source's share of the training tokens."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.core.ledger import Counts, Ledger
from tokenmill.engine.core.runner import Runner
from tokenmill.engine.recipe import Recipe
from tokenmill.engine.shaping.base import CorpusStep
from tokenmill.engine.shaping.emptiness import nothing_left
from tokenmill.engine.shaping.interleave import interleaved
from tokenmill.engine.shaping.sample import SampleSettings, sample_sources
from tokenmill.engine.storage.slices import DocSlice

TOLERANCE = 0.005


class Mix(CorpusStep, frozen=True):
    source_names: tuple[str, ...]
    weights: tuple[float, ...]
    token_budget: int | None
    max_epochs: float
    shuffle: bool
    separate_sources: bool
    sampling: SampleSettings

    reasons = ("mix",)

    @staticmethod
    def applies(recipe: Recipe) -> bool:
        return recipe.mixes

    def run(self, runner: Runner, slices: Iterable[DocSlice], ledger: Ledger) -> Iterator[DocSlice]:
        sources: list[list[DocSlice]] = [[] for _ in self.source_names]
        held_out = set()
        for doc_slice in slices:
            if doc_slice.stream.split == "train":
                sources[doc_slice.source].append(doc_slice)
            else:
                held_out.add(doc_slice.source)
                yield doc_slice

        available = [sum(doc_slice.tokens - doc_slice.cut_off for doc_slice in own) for own in sources]
        mixed, taken, remainders = [], [], {}
        for source, quota in enumerate(self.quotas(available)):
            epochs, remainders[source] = divmod(quota, available[source] or 1)
            mixed.append(sources[source] * epochs)
            taken.append(available[source] * epochs)
        for source, selection in sample_sources(runner, self.sampling, sources, remainders):
            mixed[source] += selection.slices
            taken[source] += selection.tokens
        self._check_shares(taken)
        for source, (before, after) in enumerate(zip(sources, mixed, strict=True)):
            ledger.add(
                source, _counts(before, after) | {"mix.available": available[source], "mix.taken": taken[source]}
            )
            if not after and source not in held_out:
                raise TokenmillError(nothing_left(self.source_names, source, ledger))

        if self.shuffle or self.separate_sources:
            yield from chain.from_iterable(mixed)
            return
        streams = defaultdict(list)
        for own in filter(None, mixed):
            streams[own[0].stream].append(own)
        for members in streams.values():
            yield from interleaved(runner, self.sampling, members) if len(members) > 1 else members[0]

    def quotas(self, available: Sequence[int]) -> list[int]:
        """The tokens to take from each source, given how many training tokens each has."""
        for name, tokens in zip(self.source_names, available, strict=True):
            if not tokens and (self.weights or not any(available)):
                raise TokenmillError(f"{name} has no training tokens left to mix. Fix it, or leave it out.")
        wanted = shares(self.weights or available)
        # The size of the mix in which each source would be used exactly once.
        reach = {source: tokens / wanted[source] for source, tokens in enumerate(available) if tokens}
        tightest = min(reach, key=reach.__getitem__)
        most = round(reach[tightest] * self.max_epochs)
        budget = self.token_budget or min(most, round(max(reach.values())))
        if budget > most:
            epochs = math.ceil(100 * budget / reach[tightest]) / 100
            remedy = f"--max-epochs {epochs:g}, or lower --token-budget to {most:,}"
            if len(self.weights) < 2:
                raise TokenmillError(
                    f"--token-budget asks for {budget:,} tokens, but there are {sum(available):,} to train on. "
                    f"Let the data repeat with {remedy}."
                )
            raise TokenmillError(
                f"{self.source_names[tightest]} is too small for its share: {wanted[tightest]:.1%} of {budget:,} "
                f"tokens is {round(budget * wanted[tightest]):,}, and it has {available[tightest]:,} to train on. "
                f"Lower its weight, let it repeat with {remedy}."
            )
        return [
            min(round(budget * share), math.floor(tokens * self.max_epochs))
            for share, tokens in zip(wanted, available, strict=True)
        ]

    def _check_shares(self, taken: Sequence[int]) -> None:
        if not any(taken):
            raise TokenmillError(f"--token-budget {self.token_budget:,} is too small for a single document. Raise it.")
        for name, wanted, got in zip(self.source_names, shares(self.weights), shares(taken), strict=False):
            if abs(got - wanted) > TOLERANCE:
                raise TokenmillError(
                    f"{name} would get {got:.1%} of the tokens, not {wanted:.1%}: a mix takes whole documents, "
                    f"and these are too long for one of {sum(taken):,} tokens. Make the mix larger with --token-budget "
                    "or --max-epochs, or drop the longest documents with --max-tokens."
                )


def shares(weights: Sequence[float]) -> list[float]:
    total = math.fsum(weights)
    return [weight / total for weight in weights]


def _counts(had: Sequence[DocSlice], took: Sequence[DocSlice]) -> Counts:
    """The ledger's entries for a source, given its training slices before and after the mix."""
    entries = {}
    for unit in ("documents", "tokens"):
        before, after = (sum(getattr(doc_slice, unit) for doc_slice in own) for own in (had, took))
        entries[f"{unit}.repeated" if after > before else f"{unit}.dropped.{Mix.reasons[0]}"] = abs(after - before)
    return entries


def describe(recipe: Recipe, ledger: Mapping[str, int]) -> list[dict[str, Any]]:
    """Each source's part in the mix, for the manifest."""
    described = [{"weight": round(share, 6)} for share in shares(recipe.weights)] or [{} for _ in recipe.sources]
    taken = [ledger.get(f"{source}.mix.taken", 0) for source in range(len(described))]
    total = sum(taken)
    for source, tokens in enumerate(taken):
        if available := ledger.get(f"{source}.mix.available"):
            described[source] |= {"share": round(tokens / total, 6), "epochs": round(tokens / available, 6)}
    return described
