"""Held-out files are told from training files by their names."""

from tests.sources.test_listing import tree


def test_a_bare_split_folder_settles_its_files(tmp_path, read):
    names = ["test/training-tips.jsonl", "train/a.jsonl", "train/unit-test-code.jsonl", "train/valid.jsonl"]
    assert read(tree(tmp_path / "in", *names), keep_splits=True).splits == ["test", "train", "train", "validation"]
