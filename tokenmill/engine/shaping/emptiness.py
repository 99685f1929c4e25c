"""A source or a requested split that comes out empty fails the build, as soon as that is known."""

from collections.abc import Container, Iterable, Iterator, Sequence
from pathlib import PurePath

from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.core.ledger import Ledger, describe_drops
from tokenmill.engine.core.splits import SPLITS
from tokenmill.engine.recipe import Recipe
from tokenmill.engine.storage.slices import DocSlice


def nothing_left(names: Sequence[str], source: int, ledger: Ledger) -> str:
    drops = describe_drops(ledger.by_source(len(names))[source]["documents"]["dropped"])
    cause = f"all were dropped ({drops})" if drops else "it is empty"
    return f"No documents are left of {names[source]}: {cause}. Fix it, or leave it out."


def empty_source(recipe: Recipe, source: int, ledger: Ledger) -> TokenmillError:
    names = [source.path for source in recipe.public().sources]
    return TokenmillError(nothing_left(names, source, ledger) + glob_hint(recipe))


def glob_hint(recipe: Recipe) -> str:
    """Advice for sources that look like what a shell makes of a glob."""
    paths = [PurePath(source.path) for source in recipe.sources]
    plain = not recipe.weights and not any(mark in each.path for each in recipe.sources for mark in ("://", "*"))
    alike = len({path.parent for path in paths}) == 1 or len({path.suffix or path for path in paths}) == 1
    if len(paths) > 1 and plain and alike:
        return f" If the shell made these {len(paths):,} sources of a glob, quote it, and they count as one."
    return ""


def check_splits(recipe: Recipe, filled: Container[str], documents: int) -> None:
    # Train may be empty where only a source's own held-out splits were asked for.
    wanted = {"train": recipe.validation or recipe.test, "validation": recipe.validation, "test": recipe.test}
    for split in SPLITS:
        if wanted[split] and split not in filled:
            remedy = "Lower --validation or --test" if split == "train" else f"Raise --{split}"
            raise TokenmillError(
                f"The {split} split would be empty: none of the {documents:,} documents fell into it. "
                f"{remedy}, or add data."
            )


def check_nonempty(recipe: Recipe, slices: Iterable[DocSlice], ledger: Ledger) -> Iterator[DocSlice]:
    """Pass on slices that come source by source, and fail if they lack a source or a split."""
    awaited, splits, documents = 0, set(), 0
    for doc_slice in slices:
        if doc_slice.source == awaited:
            awaited += 1
        elif doc_slice.source > awaited and recipe.dedup:
            break  # All has been read by now. Otherwise the gap may be a bad file, whose own error is yet to come.
        splits.add(doc_slice.stream.split)
        documents += doc_slice.documents
        yield doc_slice
    if awaited < len(recipe.sources):
        raise empty_source(recipe, awaited, ledger)
    check_splits(recipe, splits, documents)
