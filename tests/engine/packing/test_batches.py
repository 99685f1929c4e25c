from itertools import groupby
from operator import itemgetter

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers.packing_plans import CLS, PAD, ids_of, ledger_of, make_job, make_window, plan
from tokenmill.engine.packing.base import Packing

PAIRS = {"format": "nemo-tar", "target": "other"}


def grouped(rows):
    return [
        [row for _, row in group] for _, group in groupby(zip(rows.batches, ids_of(rows), strict=True), itemgetter(0))
    ]


@given(
    pairs=st.lists(st.tuples(st.integers(1, 40), st.integers(1, 40)), max_size=200),
    budget=st.integers(1, 900),
    share=st.floats(0, 1),
)
def test_pairs_stay_whole_and_within_the_budget_however_batches_are_split(pairs, budget, share):
    job = make_job(tokens_in_batch=budget, **PAIRS)
    planned = Packing.of(job).plan(make_window(job, pairs))
    extra = int(share * (len(planned) - len(grouped(planned))))
    rows = Packing.of(job).plan(make_window(job, pairs, extra_batches=extra))

    assert len(grouped(rows)) == len(grouped(planned)) + extra
    assert all(len(batch) < 8 or len(batch) % 8 == 0 for batch in grouped(rows))
    for batch in grouped(rows):
        table = np.array(batch)
        assert table.size <= budget
        assert (table == CLS).all(axis=0).sum() == 2
        assert not (table == PAD).all(axis=0).any()
    starts = rows.window.documents.offsets.tolist()
    assert sorted([token for token in row if token != PAD] for row in ids_of(rows)) == [
        [CLS, *range(start, start + source), CLS, *range(start + source, start + source + target)]
        for start, (source, target) in zip(starts, pairs, strict=False)
        if source + target + 2 <= budget
    ]
    documents = ledger_of(rows)["documents"]
    assert documents["written"] + documents["dropped"].get("larger_than_batch", 0) == len(pairs)
    assert [batch for piece in rows.in_chunks(100) for batch in grouped(piece)] == grouped(rows)


def test_a_window_of_pairs_needs_little_padding_and_mixes_its_lengths():
    rng = np.random.default_rng(0)
    source = rng.lognormal(3.2, 0.6, 300_000)
    pairs = np.stack([source, source * rng.lognormal(0, 0.25, len(source))], axis=1).astype(int) + 1
    rows = plan(pairs.tolist(), **PAIRS)
    assert ledger_of(rows)["tokens"]["padding"] < 0.04 * rows.lengths.sum()
    early, late = np.array_split(np.bincount(rows.batches), 2)
    assert abs(early.mean() / late.mean() - 1) < 0.15


def test_no_bos_is_added_if_the_tokenizer_has_its_own_or_none_is_wanted():
    assert ids_of(plan([2], format="nemo-tar")) == [[CLS, 0, 1]]
    assert ids_of(plan([2], format="nemo-tar", ids={"prefix": (0,)})) == [[0, 1]]
    assert ids_of(plan([2], format="nemo-tar", bos=False)) == [[0, 1]]
