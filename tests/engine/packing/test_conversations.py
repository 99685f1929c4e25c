import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers.packing_plans import PAD, ledger_of, plan
from tokenmill.engine.formats.base import Format


def columns_of(rows):
    batches = list(Format.of(rows.window.job).writer.record_batches(rows.in_chunks()))
    return [row for batch in batches for row in batch.to_pylist()]


@pytest.mark.parametrize("packing", ["none", "best-fit"])
@given(
    masks=st.lists(st.lists(st.integers(0, 1), max_size=30).map(lambda mask: [0, *mask, 1]), max_size=25),
    multiple=st.sampled_from([1, 4]),
    overlong=st.sampled_from(["drop", "truncate"]),
    pad=st.booleans(),
)
def test_a_conversation_is_never_cut_in_two(packing, masks, multiple, overlong, pad):
    flat = [flag for mask in masks for flag in mask]
    options = {"pack": packing, "pad_to_multiple": multiple, "overlong": overlong, "pad": pad, "position_ids": True}
    rows = plan(list(map(len, masks)), flat, chat=True, seq_len=16, **options)

    expected, start = [], 0
    for mask in masks:
        if len(mask) <= 16 or (overlong == "truncate" and any(mask[:16])):
            expected.append(list(range(start, start + min(len(mask), 16))))
        start += len(mask)
    found, trained = [], 0
    for row in columns_of(rows):
        ids = row["input_ids"]
        assert sum(row["seq_lengths"]) == len(ids) <= 16
        assert not pad or len(ids) == 16
        assert row["labels"] == [token if token != PAD and flat[token] else -100 for token in ids]
        assert row["attention_mask"] == [token != PAD for token in ids]
        assert row["position_ids"] == [at for length in row["seq_lengths"] for at in range(length)]
        trained += sum(label != -100 for label in row["labels"])
        for length in row["seq_lengths"]:
            assert length > 0 == length % multiple
            found.append([token for token in ids[:length] if token != PAD])
            ids = ids[length:]
    assert sorted(found) == expected

    ledger = ledger_of(rows)
    assert ledger["tokens"].get("trained", 0) == trained
    assert ledger["tokens"]["written"] + sum(ledger["tokens"]["dropped"].values()) == len(flat)
    assert ledger["documents"]["written"] + sum(ledger["documents"]["dropped"].values()) == len(masks)


@pytest.mark.parametrize("packing", ["none", "best-fit"])
def test_labels_do_not_depend_on_the_packing(packing):
    rows = plan([2, 3], chat=True, seq_len=8, pack=packing)
    assert [label for row in columns_of(rows) for label in row["labels"]] == [0, 1, 2, 3, 4]
    assert ledger_of(rows)["tokens"]["trained"] == 5


def test_truncation_says_what_it_cost():
    ledger = ledger_of(plan([5, 5], [0, 1, 1, 1, 1, 1, 0, 0, 1, 1], chat=True, seq_len=3, overlong="truncate"))
    assert ledger["documents"]["dropped"] == {"nothing_to_learn": 1}
    assert ledger["documents"]["truncated"] == 1
    assert ledger["tokens"]["dropped"] == {"nothing_to_learn": 5, "truncated": 2}
