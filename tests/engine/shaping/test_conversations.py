import pytest

from tests.helpers.builds import write_jsonl
from tests.helpers.output_kinds import SMOL
from tests.helpers.shaping_corpora import numbered

pytestmark = pytest.mark.hub
CHAT = {"chat": True, "format": "arrow", "tokenizer": SMOL}


def write_chats(path, name, count, words):
    turns = (
        [{"role": "user", "content": text}, {"role": "assistant", "content": f"{number}" + " yes" * (number % words)}]
        for number, text in enumerate(numbered(name, count, longest=9))
    )
    return write_jsonl(path, [{"messages": messages} for messages in turns])


def rows_in(out):
    from datasets import load_from_disk

    return [(tuple(row["input_ids"]), tuple(row["labels"])) for row in load_from_disk(out)["train"]]


@pytest.mark.parametrize("shuffle", [False, True])
def test_loss_masks_follow_their_tokens(mill, tmp_path, tiny_piles, small_windows, shuffle):
    tiny_piles()
    sources = [write_chats(tmp_path / f"{name}.jsonl", name, 200, 20) for name in "ab"]
    mill(sources, **CHAT, out=tmp_path / "plain")
    mill(sources, **CHAT, weight=[1, 2], max_epochs=3, shuffle=shuffle, shard_size=8000)
    assert set(rows_in(tmp_path / "out")) == set(rows_in(tmp_path / "plain"))


@pytest.mark.parametrize("overlong", ["drop", "truncate"])
def test_shares_count_only_what_fits_a_row(mill, tmp_path, overlong):
    sources = [write_chats(tmp_path / "a.jsonl", "a", 600, 10), write_chats(tmp_path / "b.jsonl", "b", 600, 200)]
    manifest = mill(sources, **CHAT, weight=[1, 1], seq_len=100, overlong=overlong)
    assert manifest["inputs"][1]["tokens"]["dropped"].keys() & {"longer_than_row", "truncated"}
    assert manifest["inputs"][1]["tokens"]["written"] / manifest["tokens"]["written"] == pytest.approx(0.5, abs=0.005)
