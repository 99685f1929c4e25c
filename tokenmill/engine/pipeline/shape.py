"""Choose and order the stored documents, by the corpus steps that the recipe asks for."""

from collections.abc import Iterable

from tokenmill.engine.core.ledger import Ledger
from tokenmill.engine.core.runner import Runner
from tokenmill.engine.packing.fitting import DropUnfit
from tokenmill.engine.recipe.job import Job
from tokenmill.engine.shaping.base import CorpusStep
from tokenmill.engine.shaping.dedup import Dedup
from tokenmill.engine.shaping.emptiness import check_nonempty
from tokenmill.engine.shaping.holdout import HoldOut
from tokenmill.engine.shaping.leaks import DropLeaks
from tokenmill.engine.shaping.length import LengthLimits
from tokenmill.engine.shaping.mix import Mix
from tokenmill.engine.shaping.separate import SeparateSources
from tokenmill.engine.shaping.shuffle import Shuffle
from tokenmill.engine.storage.slices import DocSlice

SELECTING: list[type[CorpusStep]] = [Dedup, DropLeaks, LengthLimits, HoldOut]
"""These drop documents or move them to other splits, and leave them in input order."""
ORDERING: list[type[CorpusStep]] = [DropUnfit, Mix, SeparateSources, Shuffle]


def shape(runner: Runner, job: Job, slices: Iterable[DocSlice], ledger: Ledger) -> Iterable[DocSlice]:
    """Each stream's slices in their final order."""
    selected = apply_steps(SELECTING, runner, job, slices, ledger)
    return apply_steps(ORDERING, runner, job, check_nonempty(job.recipe, selected, ledger), ledger)


def apply_steps(
    steps: Iterable[type[CorpusStep]], runner: Runner, job: Job, slices: Iterable[DocSlice], ledger: Ledger
) -> Iterable[DocSlice]:
    slices = (doc_slice for doc_slice in slices if doc_slice.documents)
    for kind in steps:
        if kind.applies(job.recipe):
            slices = kind.of(job).run(runner, slices, ledger)
    return slices
