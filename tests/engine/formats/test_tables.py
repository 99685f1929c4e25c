import datasets
import numpy as np
import pytest
from transformers import AutoTokenizer

from tests.helpers.builds import GPT2, read_json, sample_texts, write_jsonl
from tests.helpers.trainer_readers import EOS, files, table
from tokenmill.engine.formats.arrow import Arrow
from tokenmill.engine.output import merge


def test_load_from_disk_finds_every_split_and_a_fingerprint_of_the_content(mill, tmp_path):
    out, source = tmp_path / "out", write_jsonl(tmp_path / "in.jsonl", sample_texts(60))
    manifest = mill(source, format="arrow", seq_len=64, validation=0.2, files=2, held_out_files=1, torch_format=True)
    loaded = datasets.load_from_disk(str(out))
    assert loaded.num_rows == {split: each["rows"] for split, each in manifest["splits"].items()}
    assert loaded["train"].features == {
        "input_ids": datasets.List(datasets.Value("int32")),
        "attention_mask": datasets.List(datasets.Value("int8")),
    }
    assert loaded["train"][:2]["input_ids"].shape == (2, 64)
    names = ["data-00000-of-00002.arrow", "data-00001-of-00002.arrow", "dataset_info.json", "state.json"]
    assert [path.name for path in files(out)] == names

    mill(source, format="arrow", seq_len=32, flat=True)
    prints = {each._fingerprint for each in (*loaded.values(), datasets.load_from_disk(str(out)))}
    assert len(prints) == 3


def test_parquet_opens_with_the_line_that_the_summary_gives(mill, tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    manifest = mill(write_jsonl(tmp_path / "in.jsonl", sample_texts(60)), format="parquet", test=0.2)
    loaded = eval(read_json(tmp_path / "out/run.json")["usage"])
    assert loaded.num_rows == {split: each["rows"] for split, each in manifest["splits"].items()}


def test_a_real_eos_stays_real_when_it_also_pads(mill, tmp_path):
    source = write_jsonl(tmp_path / "in.jsonl", ["Hello", " world"])
    mill(source, tokenizer=GPT2, format="arrow", seq_len=6, special_tokens_mask=True, position_ids=True)
    assert table(tmp_path / "out")[0] == {
        "input_ids": [15496, 50256, 995, 50256, 50256, 50256],
        "attention_mask": [1, 1, 1, 1, 0, 0],
        "special_tokens_mask": [0, 1, 0, 1, 1, 1],
        "position_ids": [0, 1, 0, 1, 2, 3],
    }


def test_unpadded_chunks_hold_the_tokenizers_own_columns(mill, tmp_path):
    name, texts = "google-bert/bert-base-cased", [*sample_texts(5), "Unknown: \U0001f9a9"]
    columns = {"special_tokens_mask": True, "token_type_ids": True}
    source = write_jsonl(tmp_path / "in.jsonl", texts)
    mill(source, tokenizer=name, format="arrow", pack="chunk", seq_len=16, pad=False, **columns)
    encoded = AutoTokenizer.from_pretrained(name)(texts, return_special_tokens_mask=True)
    assert table(tmp_path / "out").to_dict() == {
        column: [row[start : start + 16] for row in rows for start in range(0, len(row), 16)]
        for column, rows in encoded.items()
    }


def test_fields_are_taken_in_order(mill, tmp_path):
    source = write_jsonl(tmp_path / "in.jsonl", [{"a": "x", "b": "y"}, {"a": "", "b": "z"}])
    mill(source, field=["b", "a"], format="parquet")
    assert table(tmp_path / "out", "parquet")["input_ids"] == [[*b"y", EOS, *b"x", EOS], [*b"z", EOS]]


@pytest.mark.parametrize("options", [{"pack": "best-fit", "seq_len": 99, "position_ids": True}, {"target": "other"}])
def test_files_sized_by_default_are_written_in_place(mill, small_windows, tmp_path, monkeypatch, options):
    monkeypatch.setattr(Arrow, "file_size", 400_000)
    placed, place = [], merge._place
    monkeypatch.setattr(merge, "_place", lambda job, each, file: placed.append(each) or place(job, each, file))
    records = [{"text": text, "other": text[:50]} for text in sample_texts(400)]
    manifest = mill(write_jsonl(tmp_path / "in.jsonl", records), format="arrow", **options)
    sizes = [path.stat().st_size for path in files(tmp_path / "out", "*.arrow")]
    assert len(sizes) > 2
    assert np.ptp(sizes) < 400_000
    assert all(each.done for each in placed if each.path.endswith(".arrow") and not isinstance(each.content, bytes))
    assert len(table(tmp_path / "out")) == manifest["splits"]["train"]["rows"]
