from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.helpers.builds import data_files, read_json, stage_counts, write_jsonl
from tests.helpers.packing_plans import make_job
from tests.helpers.shaping_corpora import numbered, texts_in, tokens_of
from tokenmill.engine.core.documents import position_draws
from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.recipe.loading import make_recipe
from tokenmill.engine.shaping import mix, sample

WEB, BOOKS = numbered("web", 2000), numbered("books", 300, longest=200)


@pytest.fixture
def sources(tmp_path):
    return [write_jsonl(tmp_path / "web.jsonl", WEB), write_jsonl(tmp_path / "books.jsonl", BOOKS)]


def recipe(**options):
    return make_recipe({"sources": ["a", "b"], "out": "out", "tokenizer": "bytes", **options})


def test_shares_hold_throughout_and_samples_span_each_source(mill, sources, tmp_path, tiny_piles, small_windows):
    out = tmp_path / "out"
    manifest = mill(sources, weight=[7, 3], token_budget="50k")
    texts = texts_in(out)
    assert 49_900 <= tokens_of(texts) <= 50_000
    assert tokens_of(texts, "web") / tokens_of(texts) == pytest.approx(0.7, abs=0.001)
    for stretch in np.array_split(texts, 5):
        assert tokens_of(stretch, "web") / tokens_of(stretch) == pytest.approx(0.7, abs=0.02)
    numbers = [int(text.split()[1]) for text in texts if text.startswith("web")]
    assert numbers == sorted(set(numbers))
    assert np.mean(numbers) == pytest.approx(1000, abs=60)
    web = manifest["inputs"][0]
    assert web["documents"]["dropped"] == {"mix": 2000 - len(numbers)}
    assert (web["weight"], web["epochs"]) == (0.7, pytest.approx(35_000 / tokens_of(WEB), abs=0.001))

    tiny_piles()
    mill(sources, weight=[7, 3], token_budget="50k", shard_size=15_000, out=tmp_path / "small")
    assert data_files(tmp_path / "small") == data_files(out)

    mill(sources, weight=[1, 1], seed=5)
    assert stage_counts(out, "tokenize")[0] == 0
    assert [text for text in texts_in(out) if text.startswith("books")] == BOOKS


def test_repetition_is_even_counted_and_spares_held_out_data(mill, sources, tmp_path):
    out = tmp_path / "out"
    mill(sources, validation=0.1, out=tmp_path / "plain")
    manifest = mill(sources, weight=[1, 1], max_epochs=5, validation=0.1)
    assert texts_in(out, "validation") == texts_in(tmp_path / "plain", "validation")
    texts, plain = texts_in(out), texts_in(tmp_path / "plain")
    assert set(texts) == set(plain)
    assert {count for text, count in Counter(texts).items() if text.startswith("books")} == {2, 3}
    books = manifest["inputs"][1]
    assert books["epochs"] == pytest.approx(tokens_of(texts, "books") / tokens_of(plain, "books"), abs=1e-5)
    assert books["share"] == pytest.approx(0.5, abs=0.001)
    assert books["documents"]["repeated"] == len(texts) - len(plain)
    assert books["tokens"]["repeated"] == tokens_of(texts) - tokens_of(plain)


def test_a_source_that_is_too_small_says_what_would_work():
    def quotas(**options):
        return mix.Mix.of(make_job(sources=["a", "b"], **options)).quotas([5000, 200])

    with pytest.raises(TokenmillError, match=r"b is too small.*--max-epochs 2.5, or lower --token-budget to 400"):
        quotas(weight=[1, 1], token_budget=1000)
    assert quotas(weight=[1, 1], token_budget=1000, max_epochs=2.5) == [500, 500]
    assert quotas(weight=[1, 1], token_budget=400) == [200, 200]
    assert quotas(token_budget=520) == [500, 20]


def test_shares_that_whole_documents_cannot_meet_fail(mill, tmp_path):
    sources = [write_jsonl(tmp_path / "a.jsonl", ["a" * 100] * 2), write_jsonl(tmp_path / "b.jsonl", ["b" * 130])]
    with pytest.raises(TokenmillError, match="whole documents"):
        mill(sources, weight=[1, 1])


@settings(max_examples=25)
@given(st.sampled_from([300, 5000, 400_000]), st.floats(0.0001, 0.99), st.integers(0, 9))
def test_a_sample_lands_on_its_quota(count, fraction, seed):
    lengths = np.random.default_rng(seed).lognormal(5, 1.5, count).astype(np.int64) + 1
    keys, quota = position_draws(0, count, seed), max(20_000, int(lengths.sum() * fraction))
    sampler = sample.Sampler(quota)
    while not sampler.done:
        undecided = sample._decide(keys, sampler.rounds)[1]
        buckets = sample._buckets(keys[undecided], len(sampler.rounds))
        totals = [np.bincount(buckets, each, 4096).astype(int).tolist() for each in (None, lengths[undecided])]
        sampler.add(sample.Survey(bucket_documents=totals[0], bucket_tokens=totals[1]))
        sampler.end_round()
    assert lengths[sample._decide(keys, sampler.rounds)[0]].sum() == pytest.approx(quota, rel=0.003)


@pytest.mark.parametrize(
    ("typed", "tokens"), [("1.5B", 1_500_000_000), ("2t", 2 * 10**12), ("1e6", 10**6), ("1,000", 1000), (7, 7)]
)
def test_budgets_as_people_type_them(typed, tokens):
    assert recipe(token_budget=typed).token_budget == tokens


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weight": [1]}, "once for each source"),
        ({"sources": ["a", {"path": "b", "weight": 2}]}, "only some sources"),
        ({"max_epochs": 2}, "--max-epochs"),
        ({"token_budget": "10GB"}, "such as 500M"),
        ({"token_budget": "1,5B"}, "such as 500M"),
        ({"token_budget": 0}, "--token-budget"),
        ({"separate_sources": True, "field": ["a", "b"]}, "one --field"),
        ({"separate_sources": True, "format": "nanogpt"}, "--format megatron"),
    ],
)
def test_impossible_mixes_fail_before_any_work(options, message):
    with pytest.raises(TokenmillError, match=message):
        recipe(**options)


def test_megatron_reads_the_blend_of_separate_sources(mill, sources, tmp_path):
    from megatron.core.datasets.indexed_dataset import IndexedDataset
    from megatron.core.datasets.utils import get_blend_from_list

    out = tmp_path / "with space"
    mill(sources, weight=[3, 1], separate_sources=True, validation=0.1, files=2, shuffle=True, out=out)
    assert "--per-split-data-args-path" in read_json(out, "run.json")["usage"]
    train, valid, test = (
        get_blend_from_list(read_json(out, "blend.json")[name]) for name in ("train", "valid", "test")
    )
    assert (valid[1], test) == (None, None)
    shares, texts = Counter(), []
    for prefix, weight in zip(train[0] + valid[0], train[1] + [0] * 4, strict=True):
        dataset = IndexedDataset(prefix)
        found = [bytes(dataset[at][:-1].tolist()).decode() for at in range(len(dataset))]
        (name,) = {text.split()[0] for text in found}
        assert name in prefix.rpartition("/")[2]
        shares[name] += weight
        texts += found
    assert shares == pytest.approx({"web": 0.75, "books": 0.25})
    assert sorted(texts) == sorted(WEB + BOOKS)
