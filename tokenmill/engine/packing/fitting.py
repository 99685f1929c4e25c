"""Some packings leave out or cut what is too long. A mix must know that first, or its shares would be off."""

from collections.abc import Iterable

import numpy as np
from msgspec.structs import replace

from tokenmill.engine.core.ledger import Ledger
from tokenmill.engine.core.runner import Runner
from tokenmill.engine.core.step import step
from tokenmill.engine.packing.base import Packing
from tokenmill.engine.packing.windows import OpenDocuments
from tokenmill.engine.recipe import Recipe
from tokenmill.engine.shaping.base import CorpusStep, selected
from tokenmill.engine.storage.slices import DocSlice, OpenSlice, Selection


class DropUnfit(CorpusStep, frozen=True):
    packing: Packing
    max_length: int | None

    @staticmethod
    def applies(recipe: Recipe) -> bool:
        return recipe.mixes and (recipe.packing_spec.drops_long or bool(recipe.chat and recipe.seq_len))

    def run(self, runner: Runner, slices: Iterable[DocSlice], ledger: Ledger) -> Iterable[DocSlice]:
        return selected(
            runner, slices, lambda doc_slice: keep_fitting.call(f"measure {doc_slice.label}", self, doc_slice), ledger
        )


@step("mix")
def keep_fitting(settings: DropUnfit, doc_slice: DocSlice) -> Selection:
    """What is only cut short stays, with a note of how much, and is counted when it is packed."""
    opened = OpenSlice(settings, doc_slice)
    kept, dropped = settings.packing.admit(OpenDocuments(settings, [(opened, slice(None))]))
    left = doc_slice if len(kept) == doc_slice.documents else opened.narrowed(kept)
    cut_off = int(np.maximum(opened.lengths[kept] - settings.max_length, 0).sum()) if settings.max_length else 0
    return Selection.of(settings, [replace(left, cut_off=cut_off)], dropped)
