"""Drop the training documents that a source's own held-out splits hold too.

Held-out splits are small, so each batch of training documents looks through all of their hashes, and nothing is merged.
"""

import numpy as np

from tokenmill.engine.recipe.job import Job
from tokenmill.engine.shaping.dedup import hashes_of, keep_only
from tokenmill.engine.shaping.external_sort import ALL_KEYS, Batch, KeyRange, read_records
from tokenmill.engine.storage.slices import Selection

REASON = "in_held_out_split"


def drop_leaks(job: Job, batch: Batch, held_out: tuple[str, ...]) -> Selection:
    """`held_out` are the keys of the piles that `pile_hashes` made of the held-out documents."""
    hashes = hashes_of(job, batch)
    leaked = np.zeros(batch.documents, bool)
    for pile in held_out:
        keys, rests = read_records(job, KeyRange((pile,), 0, ALL_KEYS - 1), "rests")
        # Half of a hash is much quicker to look up, and leaves few to compare in full.
        nearest = np.minimum(keys.searchsorted(hashes[:, 0]), len(keys) - 1)
        suspects = np.flatnonzero(keys[nearest] == hashes[:, 0])
        if len(suspects):
            known = np.stack([keys, rests], axis=1)
            leaked[suspects] |= np.isin(hashes[suspects].view("V16").ravel(), known.view("V16").ravel())
    training = np.repeat([run.stream.split == "train" for run in batch.runs], [run.documents for run in batch.runs])
    return keep_only(job, batch, ~(leaked & training), REASON)
