"""Held-out files are told from training files by their names."""

import pytest

from tests.engine.sources.test_listing import tree
from tests.helpers.source_files import job_for
from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.sources.listing.source import list_all


def test_a_bare_split_folder_settles_its_files(tmp_path, read):
    names = ["test/training-tips.jsonl", "train/a.jsonl", "train/unit-test-code.jsonl", "train/valid.jsonl"]
    assert read(tree(tmp_path / "in", *names), keep_splits=True).splits == ["test", "train", "train", "validation"]


def named_outright(folder, *names, **options):
    job = job_for(folder / "out", [tree(folder, name) / name for name in names], **options)
    return list_all(job)[1]


def test_files_named_outright_keep_their_splits(tmp_path):
    listings = named_outright(tmp_path, "wiki.train.txt", "wiki.valid.txt", "wiki.test.txt", keep_splits=True)
    assert [listing.files[0].split for listing in listings] == ["train", "validation", "test"]
    with pytest.raises(TokenmillError, match="--keep-splits found no validation or test file"):
        named_outright(tmp_path, "wiki.train.txt", "contest.txt", keep_splits=True)


@pytest.mark.parametrize(
    "names",
    [("train.parquet", "test.parquet"), ("train/a.jsonl", "test/a.jsonl"), ("wiki.txt", "wiki.test.txt")],
)
def test_a_held_out_source_beside_training_data_needs_a_decision(names, tmp_path):
    for options in ({}, {"weight": [1, 1]}):
        with pytest.raises(TokenmillError, match=rf"beside training data: \S+{names[1]}\. .*--split all"):
            named_outright(tmp_path, *names, **options)
    assert len(named_outright(tmp_path, *names, split="all")) == 2
    assert [listing.files[0].split for listing in named_outright(tmp_path, *names, keep_splits=True)] == [
        "train",
        "test",
    ]
    assert not named_outright(tmp_path, names[1])[0].notes


def test_folders_are_told_apart_as_files_are(tmp_path, read):
    tree(tmp_path, "test/a.jsonl", "train/a.jsonl", "far/dev/a.jsonl", "eval-corpus/train.jsonl")
    with pytest.raises(TokenmillError, match="beside training data"):
        read([tmp_path / "train", f"{tmp_path}/test/*.jsonl"])
    assert len(read([{"path": tmp_path / "test", "split": "all"}, tmp_path / "train"]).texts) == 2
    assert len(read([tmp_path / "train", tmp_path / "far/dev/a.jsonl", tmp_path / "eval-corpus"]).texts) == 3
