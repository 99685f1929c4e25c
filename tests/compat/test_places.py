import pytest
from transformers import AutoTokenizer

from tests.helpers.builds import GPT2, read_megatron, write_jsonl
from tests.helpers.s3_server import s3_server
from tokenmill.compat import NLPDataset, megatron_preprocess_data


@pytest.fixture
def corpus(tmp_path):
    for split in ("train", "test"):
        write_jsonl(tmp_path / "corpus" / f"{split}.jsonl", [split])
    return tmp_path / "corpus"


def test_a_cache_in_a_bucket_is_not_taken_for_a_folder(corpus, tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    tokenizer = AutoTokenizer.from_pretrained(GPT2)
    with s3_server() as s3:
        for name, value in (s3.environment | {"TOKENMILL_CACHE": (cache := s3.new_bucket())}).items():
            monkeypatch.setenv(name, value)
        (row,) = NLPDataset(corpus, tokenizer, 8, False).datasets["train"]
        assert s3.files.find(cache)
    assert row["input_ids"].tolist() == tokenizer.encode("train")
    assert not list((tmp_path / "here").iterdir())


def test_a_folders_test_split_is_not_trained_on(corpus, tmp_path):
    megatron_preprocess_data(corpus, tmp_path / "p", "bytes")
    assert read_megatron(tmp_path, "", "p_text_document") == [list(b"train")]
