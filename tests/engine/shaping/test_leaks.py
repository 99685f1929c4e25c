import json

import pytest

from tests.helpers.builds import data_files, run_cli, write_jsonl
from tests.helpers.shaping_corpora import numbered, texts_in, tokens_of
from tokenmill import TokenmillError
from tokenmill.engine.inspect.verify import verify

TEXTS = numbered("text", 900)
# The held-out splits repeat themselves and the training split, which repeats itself too.
SPLITS = {"train": TEXTS[:600] + TEXTS[:20] + TEXTS[590:600], "dev": TEXTS[550:800], "test": TEXTS[100:130] * 2}
CLEAN = [text for text in SPLITS["train"] if text not in SPLITS["dev"] + SPLITS["test"]]


@pytest.fixture
def data(tmp_path):
    for split, texts in SPLITS.items():
        write_jsonl(tmp_path / "data" / f"{split}.jsonl", texts)
    return tmp_path / "data"


def test_a_sources_own_held_out_texts_are_not_trained_on(mill, data, tmp_path, tiny_piles):
    out = tmp_path / "out"
    manifest = mill(data, keep_splits=True)
    assert texts_in(out) == CLEAN
    assert (texts_in(out, "validation"), texts_in(out, "test")) == (SPLITS["dev"], SPLITS["test"])
    assert manifest["documents"]["dropped"] == {"in_held_out_split": 90}
    assert manifest["tokens"]["dropped"] == {"in_held_out_split": tokens_of(SPLITS["train"]) - tokens_of(CLEAN)}
    assert verify(out).ok

    tiny_piles()
    mill(data, keep_splits=True, shard_size="4KB", out=tmp_path / "sharded")
    assert data_files(tmp_path / "sharded") == data_files(out)


def test_another_source_cannot_leak_them_into_any_split(mill, data, tmp_path):
    crawl = write_jsonl(tmp_path / "crawl.jsonl", TEXTS[700:])
    manifest = mill([crawl, data], keep_splits=True, test=0.3)
    assert manifest["inputs"][0]["documents"]["dropped"] == {"in_held_out_split": 100}
    assert verify(tmp_path / "out").ok


def test_the_plan_counts_them(data, tmp_path):
    printed = run_cli("plan", data, "--keep-splits", "--tokenizer", "bytes", "--out", tmp_path / "out", "--json").stdout
    assert json.loads(printed)["dropped"] == {"in_held_out_split": 90}


def test_a_training_split_that_is_all_held_out_fails(mill, data):
    write_jsonl(data / "train.jsonl", SPLITS["test"])
    with pytest.raises(TokenmillError, match="train split would be empty"):
        mill(data, keep_splits=True)
