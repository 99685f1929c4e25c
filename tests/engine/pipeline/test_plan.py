import gzip
import shutil

import pytest

from tests.helpers.builds import GPT2, sample_texts, write_jsonl
from tests.helpers.layout import cache_of
from tokenmill.engine.core.errors import TokenmillError


@pytest.fixture
def plan(cli, out):
    def run(*arguments, status=0):
        return cli("plan", *arguments, "--out", out, "--tokenizer", "bytes", "--json", status=status).json

    return run


def leave_free(monkeypatch, size):
    usage = shutil.disk_usage("/")._replace(free=size)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)


def test_a_small_input_is_planned_exactly_and_then_found_cached(plan, cli, mill, corpus, out):
    arguments = corpus, "--format", "arrow", "--seq-len", 300, "--pack", "chunk", "--validation", 0.1
    before = plan(*arguments)
    assert not out.exists()
    manifest = mill(corpus, format="arrow", seq_len=300, pack="chunk", validation=0.1)
    assert (before["exact"], before["up_to_date"], before["sources"][0]["cached"]) == (True, False, 0)
    assert (before["tokens"], before["padding"]) == (manifest["tokens"]["written"], manifest["tokens"]["padding"])
    assert before["splits"]["validation"]["rows"] == manifest["splits"]["validation"]["rows"]

    assert plan(*arguments)["up_to_date"]
    after = plan(corpus)
    assert (after["up_to_date"], after["sources"][0]["cached"], after["disk"]["cache"]) == (False, 1, 0)
    assert f"{after['tokens']:,}" in cli("plan", corpus, "--out", out, "--tokenizer", "bytes").output


@pytest.mark.parametrize("compressed", [False, True])
def test_a_large_input_is_estimated(plan, tmp_path, monkeypatch, compressed):
    monkeypatch.setattr("tokenmill.engine.pipeline.planning.estimate._SAMPLE_SIZE", 1 << 20)
    texts = sample_texts(12_000)
    source = write_jsonl(tmp_path / "a.jsonl", texts)
    if compressed:
        (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress(source.read_bytes(), 1))
        source = tmp_path / "a.jsonl.gz"
    found = plan(source)
    assert not found["exact"]
    assert found["documents"] == pytest.approx(len(texts), rel=0.15)
    assert found["tokens"] == pytest.approx(sum(len(text.encode()) + 1 for text in texts), rel=0.15)
    assert plan(source, "--limit", 100)["documents"] == 100


def test_it_lists_what_would_fail(plan, corpus, tmp_path, out):
    missing = plan(tmp_path / "one.jsonl", corpus, tmp_path / "two.jsonl", status=1)["problems"]
    assert ["one.jsonl" in missing[0], "two.jsonl" in missing[1]] == [True, True]
    for arguments, message in [
        (["--field", "body"], "body"),
        (["--token-budget", "1B"], "--max-epochs"),
        (["--min-tokens", 100_000], "No documents would be left"),
        (["--files", 500], "too few rows"),
        (["--test", 0.00001], "test split would be empty"),
    ]:
        assert message in plan(corpus, *arguments, status=1)["problems"][0]
    corpus.write_text(corpus.read_text() + "{broken\n")
    assert "line 121" in plan(corpus, status=1)["problems"][0]
    assert plan(corpus, "--on-bad-record", "skip")["dropped"] == {"bad_record": 1}
    assert not out.exists()
    write_jsonl(out / "train" / "data_text_document.bin", ["someone else's"])
    assert "is in the way" in plan(corpus, "--on-bad-record", "skip", status=1)["problems"][0]


def test_a_tokenizer_that_is_yet_to_be_trained(cli, corpus, out):
    found = cli("plan", corpus, "--out", out, "--vocab-size", 500, "--json").json
    assert found["documents"] == 120
    assert "yet to be trained" in found["notes"][0]


def test_build_refuses_only_when_the_disk_is_clearly_too_small(plan, mill, corpus, out, monkeypatch):
    disk = plan(corpus)["disk"]
    leave_free(monkeypatch, disk["output"])
    assert "free" in plan(corpus, status=1)["problems"][0]
    with pytest.raises(TokenmillError, match="needs about"):
        mill(corpus)
    assert not (cache_of(out) / "store").exists()

    leave_free(monkeypatch, disk["output"] + disk["cache"])
    mill(corpus)
    leave_free(monkeypatch, disk["output"])
    assert mill(corpus, validation=0.1)["documents"]["written"] == 120


def test_all_of_the_input_gives_the_build_s_own_copies_and_mix(plan, mill, corpus, tmp_path):
    other = write_jsonl(tmp_path / "other.jsonl", sample_texts(30) + sample_texts(200, seed=1))
    found = plan(corpus, other, "--dedup", "--weight", 1, "--weight", 1)
    manifest = mill([corpus, other], dedup=True, weight=[1, 1])
    assert (found["exact"], found["dropped"]["duplicate"]) == (True, 30)
    assert [each["tokens"] for each in found["sources"]] == [each["tokens"]["written"] for each in manifest["inputs"]]

    long = write_jsonl(tmp_path / "long.jsonl", ["a" * 7000, "b" * 7000])
    problems = plan(corpus, long, "--weight", 1, "--weight", 1, "--token-budget", 20_000, status=1)["problems"]
    assert "a mix takes whole documents" in problems[0]


def test_a_tokenizer_file_in_the_way_is_refused_before_any_work(cli, mill, corpus, out):
    write_jsonl(out / "tokenizer" / "tokenizer.json", ["someone else's"])
    assert "tokenizer.json is in the way" in cli("plan", corpus, "--out", out, "--tokenizer", GPT2, status=1).output
    with pytest.raises(TokenmillError, match=r"tokenizer\.json is in the way"):
        mill(corpus, tokenizer=GPT2)
    assert not (cache_of(out) / "store").exists()


def test_what_needs_a_secret_gives_a_note(plan, tmp_path):
    found = plan("${CORPUS_URL}", "--secret", "CORPUS_URL=corpus-url")
    assert "--secret (CORPUS_URL)" in found["notes"][0]
    assert plan(tmp_path / "missing.jsonl", "--secret", "CORPUS_URL=corpus-url", status=1)["problems"]


def test_copies_that_a_sample_misses_do_not_get_a_build_refused(plan, mill, tmp_path, monkeypatch):
    monkeypatch.setattr("tokenmill.engine.pipeline.planning.estimate._SAMPLE_SIZE", 1 << 18)
    source = write_jsonl(tmp_path / "a.jsonl", sample_texts(900) * 3)
    leave_free(monkeypatch, plan(source, "--dedup")["disk"]["cache"] * 1.2)
    assert "Unless --dedup" in plan(source, "--dedup", "--shuffle")["notes"][-1]
    assert mill(source, dedup=True, shuffle=True)["documents"]["written"] == 900
