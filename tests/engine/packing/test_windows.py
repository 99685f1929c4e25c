"""Any runs of any entries come back out of their windows once, in order."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.helpers.packing_plans import ids_of
from tests.helpers.reference_tokenizers import resolve
from tokenmill import Recipe
from tokenmill.engine.core.arrays import gather, literal
from tokenmill.engine.core.documents import ORIGIN, Documents
from tokenmill.engine.core.errors import StaleStateError
from tokenmill.engine.core.files import key_of
from tokenmill.engine.core.splits import Stream
from tokenmill.engine.packing import windows
from tokenmill.engine.packing.base import Packing
from tokenmill.engine.recipe.job import Folders, Job
from tokenmill.engine.storage import blockfile, store
from tokenmill.engine.storage.slices import DocSlice


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    recipe = Recipe(sources="unused", tokenizer="bytes", out=tmp_path_factory.mktemp("out"))
    job = Job(recipe, Folders.of(recipe))
    return replace(job, tokenizers=resolve(job))


def stored_run(job, documents):
    key, count = key_of(documents), len(documents)
    lengths = np.array(list(map(len, documents)), "<u4")
    index = Documents(np.zeros(count, ORIGIN), np.zeros((count, 2), "<u8"), np.ones((count, 1), "<u4"), lengths)
    with store.new_entry(job, key) as entry:
        entry.add(index, np.array([token for ids in documents for token in ids], "<u2"))
    return DocSlice(entry=key, stream=Stream("train"), documents=count, tokens=int(lengths.sum()))


document = st.integers(0, 400).flatmap(lambda size: st.integers(0, 999).map(lambda at: list(range(at, at + size))))


@settings(max_examples=60)
@given(st.lists(st.lists(document, max_size=6), max_size=5), st.integers(40, 900), st.integers(0, 50))
def test_windows_own_every_document_once_and_see_their_lead_in(job, shards, weight, lead_in):
    expected = [ids for shard in shards for ids in shard]
    stream = [token for ids in expected for token in ids]
    found = []
    with mock.patch.object(windows, "WINDOW_COST", weight):
        cut = list(windows.cut_windows([stored_run(job, shard) for shard in shards], lead_in))
    for window in cut:
        opened = windows.OpenWindow(job, window, has_mask=False)
        offsets, tokens = opened.documents.offsets, opened.tokens.tolist()
        assert tokens == stream[opened.tokens_before :][: len(tokens)]
        assert opened.tokens_before + offsets[opened.lead] == sum(map(len, found))
        assert offsets[opened.lead] >= min(lead_in, sum(map(len, found)))
        found += [tokens[offsets[at] : offsets[at + 1]] for at in range(opened.lead, len(opened.documents))]
    assert found == expected
    assert [window.last for window in cut] == [window is cut[-1] for window in cut]


@settings(max_examples=60)
@given(st.lists(st.lists(document.filter(len), max_size=6), max_size=5), st.integers(40, 900), st.integers(1, 300))
def test_concat_makes_the_same_rows_wherever_the_windows_end(job, shards, weight, length):
    stream = [token for shard in shards for ids in shard for token in ids]
    packing = Packing.of(job.with_options(format="arrow", pack="concat", seq_len=length, pad=False))
    with mock.patch.object(windows, "WINDOW_COST", weight):
        cut = list(windows.cut_windows([stored_run(job, shard) for shard in shards], lead_in=length))
    rows = [row for window in cut for row in ids_of(packing.plan(windows.OpenWindow(job, window, has_mask=False)))]
    assert rows == [stream[start : start + length] for start in range(0, len(stream), length)]


@given(st.data())
def test_no_flipped_bit_in_an_entry_is_ever_handed_out(job, data):
    with mock.patch.object(blockfile, "BLOCK_SIZE", 64):
        run = stored_run(job, [list(range(100)), [7]])
        path = store.path_of(job, run.entry)
        content = bytearray(path.read_bytes())
        content[data.draw(st.integers(0, len(content) - 1))] ^= 1 << data.draw(st.integers(0, 7))
        path.write_bytes(content)
        with pytest.raises(StaleStateError):
            store.Entry(job, run.entry).check_all()
    assert not path.exists()


def test_gather_copies_spans_and_repeats_literals():
    values = np.arange(10, dtype="<u2")
    assert gather(values, np.array([7, literal(99), 0]), np.array([3, 2, 1])).tolist() == [7, 8, 9, 99, 99, 0]
    with pytest.raises(IndexError):
        gather(values, np.array([8]), np.array([3]))
