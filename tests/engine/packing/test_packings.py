import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers.packing_plans import CLS, PAD, SEP, ids_of, ledger_of, listed, make_job, plan
from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.formats.base import Format

DOCUMENTS = st.lists(st.lists(st.integers(1, 90), min_size=1, max_size=6), max_size=30)


@pytest.mark.parametrize("packing", ["concat", "chunk", "best-fit", "bert"])
@given(documents=DOCUMENTS, length=st.integers(5, 130), pad=st.booleans())
def test_every_token_comes_out_once(packing, documents, length, pad):
    rows = plan(documents, pack=packing, seq_len=length, pad=pad)
    ids, total = ids_of(rows), sum(map(sum, documents))
    text = [token for row in ids for token in row if token < CLS]
    assert (sorted(text) if packing == "best-fit" else text) == list(range(total))
    assert all(len(row) == length if pad else 0 < len(row) <= length and PAD not in row for row in ids)
    assert all(set(row[row.index(PAD) :]) == {PAD} for row in ids if PAD in row)
    ledger = ledger_of(rows)
    assert ledger["documents"]["written"] == len(documents)
    assert ledger["tokens"]["written"] - ledger["tokens"]["added"] == total
    assert ledger["tokens"].get("padding", 0) == sum(row.count(PAD) for row in ids)
    assert [row for piece in rows.in_chunks(300) for row in ids_of(piece)] == ids


def test_concat_pads_only_its_last_row():
    assert ids_of(plan([3, 4, 2], seq_len=4)) == [[0, 1, 2, 3], [4, 5, 6, 7], [8, PAD, PAD, PAD]]
    assert ids_of(plan([3, 1], seq_len=2)) == [[0, 1], [2, 3]]


def test_chunk_never_mixes_documents():
    assert ids_of(plan([5, 1, 2], pack="chunk", seq_len=2, pad=False)) == [[0, 1], [2, 3], [4], [5], [6, 7]]


@given(lengths=st.lists(st.integers(1, 100), max_size=60), capacity=st.integers(1, 70))
def test_best_fit_is_best_fit_decreasing(lengths, capacity):
    pieces = [min(capacity, length - start) for length in lengths for start in range(0, length, capacity)]
    rooms = []
    for piece in sorted(pieces, reverse=True):
        room = min((room for room in rooms if room >= piece), default=None)
        if room is not None:
            rooms.remove(room)
        rooms.append((room or capacity) - piece)
    rows = plan(lengths, pack="best-fit", seq_len=capacity, pad=False)
    assert sorted(capacity - rows.lengths) == sorted(rooms)
    assert sorted(rows.sequences().values) == sorted(pieces)


def test_best_fit_pads_little_and_does_not_sort_rows_by_length():
    lengths = np.random.default_rng(0).lognormal(6.3, 1.1, 10_000).astype(int) + 1
    rows = plan(lengths.tolist(), pack="best-fit", seq_len=2048)
    assert ledger_of(rows)["tokens"]["padding"] < 0.005 * rows.lengths.sum()
    early, late = np.array_split(rows.sequences().lengths, 2)
    assert early.mean() == pytest.approx(late.mean(), rel=0.1)


def bert_shapes(documents, **options):
    """Each row's segment lengths."""
    rows = ids_of(plan(documents, pack="bert", pad=False, short_rows=0, **options))
    assert all(row[0] == CLS and row[-1] == SEP for row in rows)
    return [tuple(np.diff([0, *np.flatnonzero(np.array(row) == SEP)]) - 1) for row in rows]


def test_bert_tosses_a_coin_between_one_segment_and_two():
    shapes = bert_shapes([[12] * 5] * 400, seq_len=64)
    assert set(shapes) == {(60,), (24, 36)}
    assert 160 < shapes.count((60,)) < 240


def test_bert_carries_overflow_into_the_next_row():
    assert bert_shapes([[150]], seq_len=64) == [(61,), (61,), (28,)]
    assert bert_shapes([[40, 40]], seq_len=64) == [(40, 21), (19,)]


def test_bert_keeps_a_short_second_segment_in_the_first():
    assert bert_shapes([[55, 9]], seq_len=64) == [(61,), (3,)]


@pytest.mark.parametrize(("constant", "later"), [(False, 1), (True, 0)])
def test_bert_with_a_double_separator(constant, later):
    rows = plan([[40, 30]], pack="bert", seq_len=60, short_rows=0, double_sep=True, constant_segment_ids=constant)
    assert ids_of(rows)[0] == [CLS, *range(40), SEP, SEP, *range(40, 56), SEP]
    assert rows.flags(rows.spans.values["segment"]).tolist() == [0] * 42 + [later] * 18 + [0] * 60


def test_bert_shortens_some_documents_rows_by_the_seed():
    def first_rows(seed):
        rows = plan([[200]] * 3000, pack="bert", seq_len=128, pad=False, seed=seed)
        return [len(row) for row in ids_of(rows) if row[1] % 200 == 0]

    lengths = first_rows(0)
    assert 110 < sum(length < 127 for length in lengths) < 190
    assert 20 <= min(lengths) < 30
    assert lengths == first_rows(0) != first_rows(1)


def test_a_packing_refuses_a_tokenizer_without_the_ids_that_it_needs():
    with pytest.raises(TokenmillError, match="needs CLS and SEP"):
        Format.of(make_job({"cls": None, "bos": None}, pack="bert", seq_len=64))
    with pytest.raises(TokenmillError, match="--pad-token"):
        Format.of(make_job({"pad": None}, seq_len=64))
    with pytest.raises(TokenmillError, match="--no-bos"):
        Format.of(make_job({"cls": None, "bos": None}, format="nemo-tar"))


@pytest.mark.parametrize(
    ("ids", "options", "expected", "lengths"),
    [
        ({}, {}, [0, 1, 2, SEP], [2, 2]),
        ({}, {"eos": False}, [0, 1, 2], [2, 1]),
        ({"prefix": (CLS,), "cls": None}, {}, [CLS, 0, 1, 2, SEP], [3, 2]),
        ({"prefix": (CLS,), "suffix": (SEP,)}, {}, [0, 1, 2], [2, 1]),
        ({"prefix": (CLS,), "suffix": (SEP,)}, {"frame_sentences": True}, [CLS, 0, 1, SEP, CLS, 2, SEP], [4, 3]),
        ({"eos": 2}, {"special_tokens": "parse"}, [0, 1, 2], [2, 1]),
    ],
)
def test_megatron_by_sentence_ends_a_document_in_one_eos(ids, options, expected, lengths):
    rows = plan([[2, 1]], ids=ids, format="megatron", split_sentences=True, **options)
    assert (ids_of(rows), listed(rows.sequences())) == ([expected], [lengths])
    assert ledger_of(rows)["tokens"]["added"] == len(expected) - 3


def test_sentences_are_framed_alike_across_the_planners_steps(monkeypatch):
    monkeypatch.setattr("tokenmill.engine.packing.none._SPANS_PER_CHUNK", 2)
    rows = plan(
        [[1, 1, 1], [], [2], [1, 1]], ids={"prefix": (CLS,), "cls": None}, format="megatron", split_sentences=True
    )
    assert ids_of(rows) == [[CLS, 0, 1, 2, SEP], [], [CLS, 3, 4, SEP], [CLS, 5, 6, SEP]]
    assert listed(rows.sequences()) == [[2, 1, 2], [], [4], [2, 2]]
    assert ledger_of(rows)["documents"]["written"] == 4
