from itertools import pairwise

import numpy as np
import pytest

from tests.helpers.builds import data_files, read_json, stage_counts, write_jsonl
from tests.helpers.layout import PRIVATE
from tests.helpers.shaping_corpora import numbered, texts_in
from tokenmill.engine.core.documents import position_draws
from tokenmill.engine.formats.trace import Trace
from tokenmill.engine.shaping import shuffle


def test_one_permutation_of_the_whole_whatever_the_shards(mill, tmp_path, tiny_piles, small_windows):
    texts = numbered("text", 1000)
    source = write_jsonl(tmp_path / "a.jsonl", texts)
    out = tmp_path / "out"
    manifest = mill(source, shuffle=True)
    places = [texts.index(text) for text in texts_in(out)]
    assert sorted(places) == list(range(1000))
    assert abs(np.corrcoef(places, range(1000))[0, 1]) < 0.1
    trace = Trace(out / manifest["splits"]["train"]["parts"][0]["trace"])
    assert (trace.records(0, 1000)["origin"]["line"] - 1).tolist() == places

    tiny_piles()
    mill(source, shuffle=True, shard_size=4000, out=tmp_path / "levels")
    assert data_files(tmp_path / "levels") == data_files(out)
    assert not (tmp_path / "levels" / PRIVATE / "staging").exists()


def test_workers_that_sort_at_once_give_the_same_order(mill, worker_processes, tmp_path, tiny_piles):
    source = write_jsonl(tmp_path / "a.jsonl", numbered("text", 500) * 2)
    mill(source, shuffle=True, dedup=True, workers=1)
    tiny_piles()
    mill(source, shuffle=True, dedup=True, workers=3, shard_size=8000, out=tmp_path / "levels")
    assert data_files(tmp_path / "levels") == data_files(tmp_path / "out")


def test_a_new_seed_gives_a_new_order_and_tokenizes_nothing(mill, tmp_path):
    source, out = write_jsonl(tmp_path / "a.jsonl", numbered("text", 200)), tmp_path / "out"
    mill(source, shuffle=True, validation=0.2)
    before = texts_in(out), texts_in(out, "validation")
    mill(source, shuffle=True, validation=0.2, seed=1)
    assert texts_in(out) != before[0]
    assert [sorted(texts_in(out)), sorted(texts_in(out, "validation"))] == list(map(sorted, before))
    assert stage_counts(out, "tokenize")[0] == 0


def test_blank_lines_and_file_borders_change_nothing(mill, tmp_path):
    texts = numbered("text", 50)
    whole = write_jsonl(tmp_path / "whole.jsonl", texts)
    write_jsonl(tmp_path / "parts" / "0.jsonl", texts[:20])
    second = write_jsonl(tmp_path / "parts" / "1.jsonl", texts[20:])
    second.write_bytes(second.read_bytes().replace(b"\n", b"\r\n\r\n"))
    mill(whole, shuffle=True)
    mill(tmp_path / "parts", shuffle=True, out=tmp_path / "other")
    assert data_files(tmp_path / "other") == data_files(tmp_path / "out")


def test_copies_and_epochs_do_not_end_up_side_by_side(mill, tmp_path):
    texts = numbered("text", 200) * 2
    mill(write_jsonl(tmp_path / "a.jsonl", texts), shuffle=True, token_budget=50_000, max_epochs=4)
    assert sum(one == other for one, other in pairwise(texts_in(tmp_path / "out"))) < 20


def test_a_damaged_chunk_is_made_again(mill, tmp_path, monkeypatch):
    source = write_jsonl(tmp_path / "a.jsonl", numbered("text", 300))
    mill(source, shuffle=True, out=tmp_path / "sound")
    write_chunk, damaged = shuffle._write_chunk, []

    def write_and_damage_once(settings, key, *arguments):
        chunk = write_chunk(settings, key, *arguments)
        if not damaged:
            damaged.append(shuffle.store.path_of(settings, key))
            with damaged[0].open("r+b") as file:
                file.write(b"\xff")
        return chunk

    monkeypatch.setattr(shuffle, "_write_chunk", write_and_damage_once)
    mill(source, shuffle=True)
    assert damaged
    assert data_files(tmp_path / "out") == data_files(tmp_path / "sound")


@pytest.mark.prefect
def test_an_interrupted_shuffle_resumes_from_its_chunks(mill, tmp_path, monkeypatch):
    texts = numbered("text", 300)
    source = write_jsonl(tmp_path / "a.jsonl", texts * 2)
    with monkeypatch.context() as patched, pytest.raises(ZeroDivisionError):
        patched.setattr("tokenmill.engine.formats.trace.encode", lambda *_: 1 / 0)
        mill(source, shuffle=True, dedup=True)
    mill(source, shuffle=True, dedup=True)
    for stage in ("dedup", "shuffle", "pack"):
        computed, cached = stage_counts(tmp_path / "out", stage)
        assert computed == 0 < cached
    assert sorted(texts_in(tmp_path / "out")) == sorted(texts)


def test_several_fields_and_empty_documents_stay_together(mill, tmp_path, tiny_piles):
    tiny_piles()
    records = [{"a": f"a{number}" * (number % 3), "b": f"b{number}" * (number % 2)} for number in range(400)]
    source, out = write_jsonl(tmp_path / "a.jsonl", records), tmp_path / "out"
    mill(source, field=["a", "b"], shuffle=True, keep_blank="all", shard_size=3000)
    found = zip(texts_in(out, stem="data_a_document"), texts_in(out, stem="data_b_document"), strict=True)
    assert sorted(found) == sorted((record["a"], record["b"]) for record in records)
    assert read_json(out, "manifest.json")["documents"]["written"] == 400


@pytest.mark.parametrize("place", [0, 1, 4])
def test_every_document_is_as_likely_to_come_first(place):
    firsts = [position_draws(0, 5, seed, 2).argmin() for seed in range(2000)]
    assert 340 < firsts.count(place) < 460
