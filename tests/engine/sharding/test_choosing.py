"""Limits, samples and lengths choose the same documents however the input is cut."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers.builds import write_jsonl
from tests.helpers.source_files import SHAPES, job_for, jsonl, put, rows_of
from tokenmill.engine.filters.quota import permuted
from tokenmill.engine.sharding import groups, lookup, samples
from tokenmill.engine.sources.listing.source import list_source

TEXTS = ["" if number % 10 == 3 else f"{number} " + "x" * (number % 17) for number in range(400)]
FILLED = list(filter(None, TEXTS))


def filled(result):
    return list(filter(None, result.texts))


@pytest.mark.parametrize(
    "rules",
    [
        {"limit": 150},
        {"limit": 50, "min_chars": 8, "subsample": 0.7},
        {"sample_size": 77, "max_chars": 15},
        {"subsample": 0.3, "subsample_seed": 5},
    ],
    ids=str,
)
def test_the_choice_and_the_counts_depend_on_neither_shape_nor_shards(rules, tmp_path, read):
    expected = read(write_jsonl(tmp_path / "all.jsonl", TEXTS), **rules)
    assert len(expected.texts) + expected.dropped.total() == len(TEXTS)
    if exact := rules.get("limit") or rules.get("sample_size"):
        assert len(filled(expected)) == exact
    for number, name in enumerate(["a.jsonl", "a.jsonl.gz", "groups.parquet", "a.csv"]):
        put(tmp_path / "in" / f"{number}{name}", SHAPES[name](rows_of(TEXTS[100 * number : 100 * number + 100])))
    for number, text in enumerate(TEXTS):
        put(tmp_path / "many" / f"{number:03d}.txt", text)
    for source, size in [("all.jsonl", 300), ("in", None), ("in", 300), ("many", None)]:
        result = read(tmp_path / source, shard_size=size, **rules)
        assert (result.texts, result.dropped) == (expected.texts, expected.dropped)


def test_a_limit_counts_documents_and_ignores_what_follows(tmp_path, read_any):
    path = put(tmp_path / "a.jsonl", b"bad\n" + jsonl(rows_of(TEXTS[:50])) + b"bad\n" + jsonl(rows_of(TEXTS[50:])))
    result = read_any(path, limit=45)
    assert (filled(result), result.dropped) == (FILLED[:45], {"limit": 351})
    assert [place for place, _ in result.rejects] == ["a.jsonl, line 1"]


def test_lengths_are_in_characters_and_for_each_side(tmp_path, read):
    result = read(write_jsonl(tmp_path / "a.jsonl", ["é", "éé", "ééé", "éééé"]), min_chars=2, max_chars=3)
    assert (result.texts, result.dropped) == (["éé", "ééé"], {"too_few_chars": 1, "too_many_chars": 1})
    pairs = write_jsonl(tmp_path / "b.jsonl", [{"text": "aa", "to": to} for to in ("b", "bb", "bbbb")])
    assert read(pairs, target="to", min_chars=2, max_chars=3).rows == [("aa", "bb")]


def test_samples_follow_their_own_seed(tmp_path, read):
    path = write_jsonl(tmp_path / "a.jsonl", TEXTS)
    for rule in ({"sample_size": 180}, {"subsample": 0.5}):
        first = filled(read(path, **rule))
        assert 150 < len(first) < 210
        assert first == filled(read(path, seed=9, **rule)) != filled(read(path, subsample_seed=9, **rule))
    assert filled(read(path, sample_size=10_000)) == FILLED


def test_exact_samples_of_a_sources_own_splits(tmp_path, read):
    for split in ("train", "validation", "test"):
        write_jsonl(tmp_path / "in" / f"{split}.jsonl", ["the same text"] * 200)
    result = read(tmp_path / "in", keep_splits=True, split=["train", "test"], sample_size=50, held_out_sample_size=5)
    assert result.splits == ["test"] * 5 + ["train"] * 50


@given(st.integers(1, 3000), st.integers(0, 2**63 - 1))
def test_the_shuffle_behind_a_sample_is_a_permutation(population, seed):
    assert sorted(permuted(np.arange(population), population, seed).tolist()) == list(range(population))


def test_every_document_is_as_likely_to_be_drawn():
    drawn = sum((permuted(np.arange(20), 20, seed) < 5).astype(int) for seed in range(1000))
    assert drawn.min() > 200
    assert drawn.max() < 300


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz", "a.csv", "array.json", "one-group.parquet", "stream.arrow"])
def test_a_preview_estimates_the_whole_and_finds_single_records(name, tmp_path):
    random = np.random.default_rng(0)
    texts = [random.bytes(100).hex() for _ in range(20_000)]
    job = job_for(tmp_path / "out", put(tmp_path / name, SHAPES[name](rows_of(texts))), shard_size="1MB")
    listing = list_source(job, 0)
    sample = samples.sample(job, 0, listing, 600_000)
    count = sum(len(records.lines) for _, records in sample.parts)
    assert count < len(texts) / 2
    assert count * listing.files[0].size / sample.listed == pytest.approx(len(texts), rel=0.15)
    header = name == "a.csv"
    assert lookup.records_at(job, 0, listing, 0, [2 + header, 15_000 + header]).columns == [[texts[1], texts[14_999]]]
    assert list(groups.known_keys(job, 0, listing)) == [(listing.files[0].size, None)]
    assert not (tmp_path / "out").exists()
