"""Admission, routing and the audit, against engines that are wrong on purpose."""

import os
from pathlib import Path

import pytest
import tokenizers

from tests.helpers import planted_engine
from tests.helpers.builds import read_json, read_megatron, run_cli, sample_texts, write_jsonl
from tests.helpers.reference_tokenizers import (
    HUB,
    auto_tokenizer,
    encode,
    encoder_for,
    ids_of,
    job_for,
    resolve,
    styled_tokenizer,
)
from tokenmill.engine.core.errors import StaleStateError
from tokenmill.engine.tokenizers.encoder import Encoder
from tokenmill.engine.tokenizers.guards import audit

PLANTED = "tests.helpers.planted_engine"


@pytest.fixture
def plant(tmp_path, monkeypatch):
    """Options for a tokenizer whose first engine is the planted one. Its bans stay within the test."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "user"))
    monkeypatch.setenv("TOKENMILL_ENGINES", f"{PLANTED},gigatoken")
    return {"out": tmp_path / "out"}


def expected_ids(texts):
    reference = tokenizers.Tokenizer.from_file(styled_tokenizer("llama3"))
    return [encoding.ids for encoding in reference.encode_batch(texts)]


def documents(count):
    return [(text * 3)[:500] for text in sample_texts(count)]


def test_an_engine_that_fails_the_probe_is_not_admitted(plant, monkeypatch):
    monkeypatch.setenv("TOKENMILL_ENGINES", "tests.helpers.broken_engine")
    (tokenizer,) = resolve(job_for(styled_tokenizer("llama3"), **plant))
    assert tokenizer.engine == "reference"
    assert "differs on" in tokenizer.notes[0]
    assert "runs on the reference" in tokenizer.notes[0]


def test_a_character_that_fails_the_probe_goes_to_the_reference(plant):
    encoder = encoder_for(styled_tokenizer("llama3"), **plant)
    texts = ["plain", f"rare {planted_engine.WRONG_CHARACTER}", "its neighbour \U000f1235"]
    assert ids_of(encoder, texts) == expected_ids(texts)
    assert encoder.routed == 1


def test_known_faults_of_gigatoken_are_routed():
    texts = ["x\u088f's", "a    [MASK]", "a\u05a8\u08cf", "nothing odd"]
    encoder = encoder_for(HUB["modernbert"], special_tokens="parse")
    assert ids_of(encoder, texts) == auto_tokenizer(HUB["modernbert"])(texts, add_special_tokens=False).input_ids
    assert encoder.routed == 3


@pytest.mark.parametrize("shards", [1, 20])
def test_the_audit_catches_one_wrong_document_in_a_hundred(plant, shards, tmp_path):
    job, texts = job_for(styled_tokenizer("llama3"), **plant), documents(4000)
    (first,) = resolve(job)
    assert first.engine == PLANTED

    def run():
        for shard in range(shards):
            encoder = Encoder(first, parse=False, seed=str(shard), share=1 / shards)
            ids_of(encoder, texts[shard::shards])
            encoder.finish()

    with pytest.raises(StaleStateError):
        run()
    with pytest.raises(StaleStateError):
        Encoder(first, parse=False, seed="a shard that had not begun", share=1)
    for out in (plant["out"], tmp_path / "another"):
        (second,) = resolve(job_for(styled_tokenizer("llama3"), out=out))
        assert second.engine == "gigatoken"
        assert second.identity != first.identity
        assert "failed an audit" in second.notes[0]


def test_the_audit_sees_the_end_of_a_long_document(plant):
    book = "\n".join(sample_texts(60))
    book = next(text for number in range(9999) if planted_engine.is_spoiled((text := f"{book} {number}").encode()))
    assert len(book) > 30_000
    with pytest.raises(StaleStateError):
        encode(styled_tokenizer("llama3"), [book], **plant)


def test_an_engine_that_crashes_is_banned(plant):
    texts = [planted_engine.CRASHES_ON.decode()]
    with pytest.raises(StaleStateError):
        encode(styled_tokenizer("llama3"), texts, **plant)
    assert encode(styled_tokenizer("llama3"), texts, **plant) == expected_ids(texts)


def test_the_audit_covers_its_texts_and_its_bytes(monkeypatch):
    texts = documents(3000)

    def audited(share):
        encoder = encoder_for(styled_tokenizer("llama3"), share=share)
        for start in range(0, len(texts), 100):
            ids_of(encoder, texts[start : start + 100])
        encoder.finish()
        return encoder.audit.count

    assert 1000 <= audited(1) < 1010
    assert 250 <= audited(0.25) < 260
    monkeypatch.setattr(audit, "SHARE_OF_BYTES", 0.05)
    assert audited(0.001) == pytest.approx(150, rel=0.1)


def test_a_build_with_a_planted_engine_is_still_right(plant, prefect_url, tmp_path):
    texts = documents(3000)
    assert any(planted_engine.is_spoiled(text.strip().encode()) for text in texts)
    write_jsonl(tmp_path / "in.jsonl", texts)
    result = run_cli(
        *("build", tmp_path / "in.jsonl", "--tokenizer", styled_tokenizer("llama3"), "--out", plant["out"]),
        *("--shard-size", "200KB", "--workers", 2),
        env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[3])},
    )
    assert read_megatron(plant["out"]) == [[*ids, 2] for ids in expected_ids(texts)]
    assert "failed an audit" in " ".join((result.stdout + result.stderr).split())
    assert PLANTED not in str(read_json(plant["out"], "run.json")["engine"])
