import random

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers.builds import data_files, stage_counts, write_jsonl
from tests.helpers.shaping_corpora import numbered, texts_in, tokens_of
from tokenmill.engine.shaping.dedup import _firsts


@given(st.lists(st.tuples(st.sampled_from([0, 1, 2**63, 2**64 - 1]), st.integers(0, 2)), max_size=30), st.randoms())
def test_all_128_bits_decide_and_the_lowest_rank_stays(hashes, rng):
    ranks = rng.sample(range(len(hashes)), len(hashes))
    keys, rests = np.array(hashes, np.uint64).reshape(-1, 2).T
    firsts = _firsts(keys, rests, np.array(ranks, np.uint64))
    expected = {each: min(rank for rank, other in zip(ranks, hashes, strict=True) if other == each) for each in hashes}
    assert [((key, rest), rank) for key, rest, rank in np.stack(list(firsts.values()), axis=1).tolist()] == sorted(
        expected.items()
    )


def test_first_copies_stay_and_the_rest_are_counted_by_source(mill, tmp_path, tiny_piles):
    rng = random.Random(0)
    pool = numbered("text", 600)
    first, second = rng.choices(pool, k=500), rng.choices(pool, k=400) + [pool[0]] * 300
    sources = [write_jsonl(tmp_path / "a.jsonl", first), write_jsonl(tmp_path / "b.jsonl", second)]
    manifest = mill(sources, dedup=True)

    kept = list(dict.fromkeys(first + second))
    assert texts_in(tmp_path / "out") == kept
    from_first = len(set(first))
    for source, texts, left in zip(
        manifest["inputs"], (first, second), (kept[:from_first], kept[from_first:]), strict=True
    ):
        assert source["documents"]["dropped"] == {"duplicate": len(texts) - len(left)}
        assert source["tokens"]["dropped"] == {"duplicate": tokens_of(texts) - tokens_of(left)}

    tiny_piles()
    mill(sources, dedup=True, shard_size=5000, out=tmp_path / "levels")
    assert data_files(tmp_path / "levels") == data_files(tmp_path / "out")


def test_turning_dedup_on_tokenizes_nothing(mill, tmp_path):
    source = write_jsonl(tmp_path / "a.jsonl", ["one", "two", "one"])
    mill(source)
    mill(source, dedup=True)
    assert texts_in(tmp_path / "out") == ["one", "two"]
    assert stage_counts(tmp_path / "out", "tokenize")[0] == 0


def test_a_kept_test_split_stays_whole(mill, tmp_path):
    write_jsonl(tmp_path / "data" / "train.jsonl", ["only train", "leaked"])
    write_jsonl(tmp_path / "data" / "test.jsonl", ["leaked", "only test"])
    mill(tmp_path / "data", dedup=True, keep_splits=True)
    assert texts_in(tmp_path / "out") == ["only train"]
    assert texts_in(tmp_path / "out", "test") == ["leaked", "only test"]
