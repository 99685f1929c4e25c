"""Drop the training documents that a source's own held-out splits hold too.

Held-out splits are small, so each batch of training documents looks through all of their hashes, and nothing is merged.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.core.ledger import Ledger
from tokenmill.engine.core.runner import Runner
from tokenmill.engine.core.step import step
from tokenmill.engine.recipe import Recipe
from tokenmill.engine.shaping import dedup
from tokenmill.engine.shaping.base import Batch, CorpusStep, batches, drop_marked, selected
from tokenmill.engine.shaping.external_sort import KeyRange, read_records
from tokenmill.engine.storage.slices import DocSlice, Selection


class DropLeaks(CorpusStep, frozen=True):
    reasons = ("in_held_out_split",)

    @staticmethod
    def applies(recipe: Recipe) -> bool:
        return recipe.keep_splits and not recipe.dedup  # Which drops them as duplicates.

    def run(self, runner: Runner, slices: Iterable[DocSlice], ledger: Ledger) -> Iterator[DocSlice]:
        slices = list(slices)
        hashed = runner.map(
            batches((doc_slice for doc_slice in slices if doc_slice.stream.split != "train"), dedup.CAPACITY),
            lambda batch: dedup.sort_hashes.call(f"hash from held-out document {batch.first}", self, batch),
        )
        held_out = [chunk.key for _, chunk in hashed]
        emptied = {doc_slice.stream.split for doc_slice in slices}
        for doc_slice in selected(
            runner,
            batches(slices, dedup.CAPACITY),
            lambda batch: drop_leaks.call(f"drop leaks from document {batch.first}", self, batch, held_out),
            ledger,
        ):
            emptied.discard(doc_slice.stream.split)
            yield doc_slice
        if emptied:
            raise TokenmillError(
                "The train split would be empty: all of its documents are in a validation or test split too. "
                "Check the sources, or leave out --keep-splits."
            )


@step("dedup", scope="build")
def drop_leaks(settings: DropLeaks, batch: Batch, held_out: list[str]) -> Selection:
    """`held_out` are the sorted chunks of the held-out documents' hashes."""
    hashes = dedup.hashes_of(settings, batch)
    leaked = np.zeros(batch.documents, bool)
    for chunk in held_out:
        records = read_records(settings, KeyRange((chunk,)))
        keys = records["keys"]
        # Half of a hash is much quicker to look up, and leaves few to compare in full.
        nearest = np.minimum(keys.searchsorted(hashes[:, 0]), len(keys) - 1)
        suspects = np.flatnonzero(keys[nearest] == hashes[:, 0])
        if len(suspects):
            known = np.stack([keys, records["hash_low"]], axis=1)
            leaked[suspects] |= np.isin(hashes[suspects].view("V16").ravel(), known.view("V16").ravel())
    sizes = [doc_slice.documents for doc_slice in batch.slices]
    training = np.repeat([doc_slice.stream.split == "train" for doc_slice in batch.slices], sizes)
    return drop_marked(settings, batch.slices, {settings.reasons[0]: leaked & training})
