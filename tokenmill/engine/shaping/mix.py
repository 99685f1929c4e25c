"""How many tokens each source gives to the training split."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.core.ledger import Counts
from tokenmill.engine.recipe import Recipe
from tokenmill.engine.storage.slices import DocSlice

TOLERANCE = 0.005


def shares(weights: Sequence[float]) -> list[float]:
    total = math.fsum(weights)
    return [weight / total for weight in weights]


def quotas(recipe: Recipe, available: Sequence[int]) -> list[int]:
    """The tokens to take from each source, given how many training tokens each has."""
    names = [source.path for source in recipe.public().sources]
    for name, tokens in zip(names, available, strict=True):
        if not tokens and (recipe.weights or not any(available)):
            raise TokenmillError(f"{name} has no training tokens left to mix. Fix it, or leave it out.")
    wanted = shares(recipe.weights or available)
    # The size of the mix in which each source would be used exactly once.
    reach = {source: tokens / wanted[source] for source, tokens in enumerate(available) if tokens}
    tightest = min(reach, key=reach.__getitem__)
    most = round(reach[tightest] * recipe.max_epochs)
    budget = recipe.token_budget or min(most, round(max(reach.values())))
    if budget > most:
        epochs = math.ceil(100 * budget / reach[tightest]) / 100
        remedy = f"--max-epochs {epochs:g}, or lower --token-budget to {most:,}"
        if len(recipe.weights) < 2:
            raise TokenmillError(
                f"--token-budget asks for {budget:,} tokens, but there are {sum(available):,} to train on. "
                f"Let the data repeat with {remedy}."
            )
        raise TokenmillError(
            f"{names[tightest]} is too small for its share: {wanted[tightest]:.1%} of {budget:,} tokens is "
            f"{round(budget * wanted[tightest]):,}, and it has {available[tightest]:,} to train on. "
            f"Lower its weight, let it repeat with {remedy}."
        )
    return [
        min(round(budget * share), math.floor(tokens * recipe.max_epochs))
        for share, tokens in zip(wanted, available, strict=True)
    ]


def check_shares(recipe: Recipe, taken: Sequence[int]) -> None:
    if not any(taken):
        raise TokenmillError(f"--token-budget {recipe.token_budget:,} is too small for a single document. Raise it.")
    for source, wanted, got in zip(recipe.public().sources, shares(recipe.weights), shares(taken), strict=False):
        if abs(got - wanted) > TOLERANCE:
            raise TokenmillError(
                f"{source.path} would get {got:.1%} of the tokens, not {wanted:.1%}: a mix takes whole documents, "
                f"and these are too long for one of {sum(taken):,} tokens. Make the mix larger with --token-budget "
                "or --max-epochs, or drop the longest documents with --max-tokens."
            )


def counts(had: Sequence[DocSlice], took: Sequence[DocSlice]) -> Counts:
    """The ledger's entries for a source, given its training runs before and after the mix."""
    entries = {}
    for unit in ("documents", "tokens"):
        before, after = (sum(getattr(run, unit) for run in runs) for runs in (had, took))
        entries[f"{unit}.repeated" if after > before else f"{unit}.dropped.mix"] = abs(after - before)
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
