"""Keep each source in a stream of its own, for a trainer that mixes them itself."""

import re
from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath

from msgspec.structs import replace

from tokenmill.engine.core.ledger import Ledger
from tokenmill.engine.core.runner import Runner
from tokenmill.engine.core.splits import Stream
from tokenmill.engine.recipe import Recipe
from tokenmill.engine.shaping.base import CorpusStep
from tokenmill.engine.storage.slices import DocSlice


class SeparateSources(CorpusStep, frozen=True):
    source_names: tuple[str, ...]

    @staticmethod
    def applies(recipe: Recipe) -> bool:
        return recipe.separate_sources

    def run(self, runner: Runner, slices: Iterable[DocSlice], ledger: Ledger) -> Iterable[DocSlice]:
        groups = source_groups(self.source_names)
        return (
            replace(doc_slice, stream=Stream(doc_slice.stream.split, groups[doc_slice.source])) for doc_slice in slices
        )


def source_groups(names: Sequence[str]) -> list[str]:
    """What each source's files are called. The number keeps sources of the same name apart."""
    groups = []
    for number, path in enumerate(names):
        words = (re.sub(r"[^A-Za-z0-9]+", "-", part.partition(".")[0]) for part in PurePosixPath(path).parts)
        name = [str(number), *filter(None, (word.strip("-") for word in words))][-1]
        groups.append(f"{number:02d}-{name[:40]}")
    return groups
