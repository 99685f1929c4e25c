"""Held-out files are told from training files by their names."""

import pytest

from tests.sources.kit import job_for
from tests.sources.test_listing import tree
from tokenmill.engine.errors import TokenmillError
from tokenmill.engine.sources.listing import check_splits, list_source


def test_a_bare_split_folder_settles_its_files(tmp_path, read):
    names = ["test/training-tips.jsonl", "train/a.jsonl", "train/unit-test-code.jsonl", "train/valid.jsonl"]
    assert read(tree(tmp_path / "in", *names), keep_splits=True).splits == ["test", "train", "train", "validation"]


def named_outright(folder, *names, **options):
    job = job_for(folder / "out", [tree(folder, name) / name for name in names], **options)
    listings = [list_source(job, number) for number in range(len(names))]
    check_splits(job.recipe, listings)
    return listings


def test_files_named_outright_keep_their_splits(tmp_path):
    listings = named_outright(tmp_path, "wiki.train.txt", "wiki.valid.txt", "wiki.test.txt", keep_splits=True)
    assert [listing.files[0].split for listing in listings] == ["train", "validation", "test"]
    with pytest.raises(TokenmillError, match="--keep-splits found no validation or test file"):
        named_outright(tmp_path, "wiki.train.txt", "contest.txt", keep_splits=True)


def test_training_on_a_test_file_named_outright_is_noted(tmp_path):
    [note] = named_outright(tmp_path, "test.parquet", "train.parquet")[0].notes
    assert ("test.parquet" in note, "train.parquet" in note) == (True, False)
    assert not named_outright(tmp_path, "test.parquet", "train.parquet", split="all")[0].notes
    assert not named_outright(tmp_path, "test.parquet")[0].notes
