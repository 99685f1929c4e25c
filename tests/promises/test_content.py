"""The promises about what is written: exact, with nothing lost, and the same every time."""

import msgspec
import pytest

from tests.helpers.builds import (
    GPT2,
    byte_ids,
    data_files,
    read_json,
    read_megatron,
    run_cli,
    stage_counts,
    write_jsonl,
)
from tests.helpers.promises import TEXTS
from tokenmill import TokenmillError
from tokenmill.engine.packing.none import NoPacking
from tokenmill.engine.storage.manifest import Manifest


class TestExact:
    def test_the_command_writes_the_reference_ids(self, prefect_url, corpus, out):
        from transformers import AutoTokenizer

        result = run_cli("build", corpus, "--tokenizer", GPT2, "--out", out, "--shard-size", "40kB")
        tokenizer = AutoTokenizer.from_pretrained(GPT2)
        assert read_megatron(out) == [[*tokenizer.encode(text), tokenizer.eos_token_id] for text in TEXTS]
        assert f"--data-path {out}/train/data_text_document" in result.stdout
        assert "\x1b" not in result.stdout + result.stderr
        assert read_json(out, "run.json")["engine"] != "reference"
        assert AutoTokenizer.from_pretrained(out / "tokenizer").encode(TEXTS[0]) == tokenizer.encode(TEXTS[0])

    @pytest.mark.parametrize("name", ["FacebookAI/roberta-base", "google-t5/t5-small", "google-bert/bert-base-cased"])
    def test_a_tokenizer_that_ends_texts_itself_gets_no_second_eos(self, mill, tmp_path, out, name):
        from transformers import AutoTokenizer

        manifest = mill(write_jsonl(tmp_path / "a.jsonl", TEXTS[:20]), tokenizer=name)
        assert read_megatron(out) == AutoTokenizer.from_pretrained(name)(TEXTS[:20])["input_ids"]
        assert manifest["tokens"]["added"] == 0

    def test_an_eos_string_stays_text_unless_parsed(self, mill, tmp_path, out):
        path = write_jsonl(tmp_path / "a.jsonl", ["one<|endoftext|>two", "three<|endoftext|>", *TEXTS[:3]])
        manifest = mill(path, tokenizer=GPT2)
        assert [ids.index(50256) - len(ids) for ids in read_megatron(out)] == [-1] * 5
        assert manifest["documents"]["with_control_strings"] == 2
        mill(path, tokenizer=GPT2, special_tokens="parse")
        assert [ids.count(50256) for ids in read_megatron(out)] == [2, 1, 1, 1, 1]

    def test_rendered_chat_stops_and_asks(self, mill, tmp_path, out):
        path = write_jsonl(tmp_path / "a.jsonl", [f"{text}<|endoftext|>" for text in TEXTS[:5]])
        with pytest.raises(TokenmillError, match="--special-tokens"):
            mill(path, tokenizer=GPT2)
        mill(path, tokenizer=GPT2, special_tokens="text")
        assert stage_counts(out, "tokenize") == (0, 1)

    def test_no_eos(self, mill, corpus, out):
        mill(corpus, eos=False)
        assert read_megatron(out) == [list(text.encode()) for text in TEXTS]


class TestNothingVanishes:
    def test_blank_texts_are_dropped_and_counted(self, mill, tmp_path, out):
        manifest = mill(write_jsonl(tmp_path / "a.jsonl", ["a", "", " \n\u3000", {"text": None}, "b"]))
        assert read_megatron(out) == byte_ids("ab")
        assert manifest["documents"] == {"read": 5, "added": 0, "repeated": 0, "written": 2, "dropped": {"empty": 3}}
        assert manifest["tokens"] == {"read": 2, "added": 2, "repeated": 0, "written": 4, "dropped": {}}

    def test_a_text_that_encodes_to_nothing_is_counted(self, mill, tmp_path, out):
        manifest = mill(write_jsonl(tmp_path / "a.jsonl", ["\u200d", "word"]), tokenizer="google-bert/bert-base-cased")
        assert manifest["documents"]["dropped"] == {"no_tokens": 1}
        assert len(read_megatron(out)) == 1

    def test_a_source_with_nothing_left_fails(self, mill, corpus, tmp_path, out):
        with pytest.raises(TokenmillError, match=r"blank\.jsonl.*2 empty"):
            mill([corpus, write_jsonl(tmp_path / "blank.jsonl", ["", " "])])
        assert not (out / "manifest.json").exists()

    def test_an_empty_split_fails(self, mill, corpus):
        with pytest.raises(TokenmillError, match="validation split would be empty"):
            mill(corpus, validation=1e-9)

    def test_a_bad_record_fails_or_is_listed(self, mill, corpus, out):
        lines = corpus.read_text().splitlines(keepends=True)
        corpus.write_text("".join([*lines[:250], '{"text": 7}\n', *lines[250:]]))
        for _ in range(2):  # The second time, the skipping build's cache must not hide the record.
            with pytest.raises(TokenmillError, match=r"corpus\.jsonl, line 251"):
                mill(corpus, shard_size="20kB")
            manifest = mill(corpus, shard_size="20kB", on_bad_record="skip")
        assert read_megatron(out) == byte_ids(TEXTS)
        assert manifest["documents"]["dropped"] == {"bad_record": 1}
        reject = read_json(out, "rejects.jsonl")
        assert (reject["file"], reject["line"]) == (str(corpus), 251)

    def test_one_empty_field_does_not_take_the_others(self, mill, tmp_path, out):
        records = [{"title": "", "text": "a"}, {"title": "t", "text": "b"}, {"title": None, "text": " "}]
        manifest = mill(write_jsonl(tmp_path / "a.jsonl", records), field=["title", "text"])
        assert read_megatron(out) == byte_ids("ab")
        assert read_megatron(out, stem="data_title_document") == [[], *byte_ids("t")]
        assert manifest["documents"]["dropped"] == {"empty": 1}

    def test_length_limits_are_counted(self, mill, corpus, out):
        manifest = mill(corpus, min_tokens=200, max_tokens=900)
        ids = byte_ids(TEXTS)
        assert read_megatron(out) == [row for row in ids if 200 <= len(row) <= 900]
        assert manifest["tokens"]["dropped"] == {
            "too_few_tokens": sum(len(row) for row in ids if len(row) < 200),
            "too_many_tokens": sum(len(row) for row in ids if len(row) > 900),
        }
        assert not msgspec.convert(manifest, Manifest).imbalances()

    def test_a_packing_that_loses_a_row_is_never_committed(self, mill, corpus, out, monkeypatch):
        plan = NoPacking.plan
        monkeypatch.setattr(NoPacking, "plan", lambda self, window: plan(self, window).sliced(1, len(TEXTS)))
        with pytest.raises(AssertionError, match="does not balance"):
            mill(corpus)
        assert not (out / "train").exists()


class TestSameRecipeSameFiles:
    @pytest.mark.parametrize("files", [None, 3])
    def test_whatever_the_shards_and_workers(self, mill, worker_processes, corpus, tmp_path, small_windows, files):
        options = {"validation": 0.2, "test": 0.1, "files": files}
        first = mill(corpus, out=tmp_path / "a", workers=1, **options)
        second = mill(corpus, out=tmp_path / "b", workers=3, shard_size="17kB", **options)
        assert data_files(tmp_path / "a") == data_files(tmp_path / "b")
        assert first == second == read_json(tmp_path / "b/manifest.json")

    def test_windows_and_files_keep_the_order(self, mill, corpus, out, small_windows):
        mill(corpus, shard_size="25kB", files=4)
        parts = [read_megatron(out, stem=f"data_{number:05d}_text_document") for number in range(4)]
        assert [ids for part in parts for ids in part] == byte_ids(TEXTS)
        assert [len(part) for part in parts] == [75] * 4

    def test_splits_follow_the_text_alone(self, mill, corpus, tmp_path, out):
        mill(corpus, validation=0.2, test=0.1)
        before = {split: read_megatron(out, split) for split in ("train", "validation", "test")}
        assert sorted(ids for split in before.values() for ids in split) == sorted(byte_ids(TEXTS))
        assert 35 < len(before["validation"]) < 85
        mill([corpus, write_jsonl(tmp_path / "copy.jsonl", TEXTS[::-1])], validation=0.2, test=0.1, seed=5)
        assert {split: read_megatron(out, split) for split in before} == {
            split: ids + ids[::-1] for split, ids in before.items()
        }
        mill(corpus, validation=0.3, test=0.1)
        assert read_megatron(out, "test") == before["test"]
        mill(corpus, validation=0.3, test=0.1, split_seed=1)
        assert read_megatron(out, "test") != before["test"]
