import pytest
import torch
from transformers import AutoTokenizer

from tests.helpers.builds import GPT2, read_json, sample_texts, stage_counts, write_jsonl
from tokenmill.compat import NLPDataset, get_dataloader

TRAIN, TEST = [*sample_texts(30), "", " ", "a <|endoftext|> b"], sample_texts(8, seed=1)


@pytest.fixture
def corpus(tmp_path):
    for split, texts in {"train": TRAIN, "test": TEST, "validation": ["Not read."]}.items():
        write_jsonl(tmp_path / "c4" / f"{split}.jsonl", texts)
    return tmp_path / "c4"


def test_combined_documents_are_separated_and_nothing_is_dropped(corpus, tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(GPT2)
    tokenizer.add_tokens(["Document"])
    dataset = NLPDataset(corpus, tokenizer, 64, True)
    assert list(dataset.datasets) == ["train", "test"]
    for split, texts in (("train", TRAIN), ("test", TEST)):
        batches = list(get_dataloader(dataset.datasets[split], 4, num_workers=0))
        assert batches[0].keys() == {"input_ids", "attention_mask", "special_tokens_mask"}
        assert batches[0]["input_ids"].shape == (4, 64)
        written = torch.cat([batch["input_ids"][batch["attention_mask"] == 1] for batch in batches])
        assert written.tolist() == [token for text in texts if text for token in [*tokenizer.encode(text), 50256]]

    saved = tmp_path / "saved"
    saved.mkdir()
    assert not NLPDataset.is_dataset_processed(saved) and NLPDataset.load_dataset(saved) is None
    dataset.save_datasets(saved)
    assert stage_counts(saved, "tokenize")[0] == 0
    assert NLPDataset.load_dataset(saved)["test"][:]["input_ids"].equal(dataset.datasets["test"][:]["input_ids"])
    (saved / read_json(saved, "manifest.json")["splits"]["test"]["parts"][0]["files"][0]).unlink()
    assert not NLPDataset.is_dataset_processed(saved)


def test_separate_documents_give_a_row_for_each_chunk(corpus):
    tokenizer = AutoTokenizer.from_pretrained("google-bert/bert-base-cased")
    rows = NLPDataset(corpus, tokenizer, 32, False).datasets["test"]
    encoded = tokenizer(TEST, return_special_tokens_mask=True)
    assert set(rows.column_names) == set(encoded)
    for column, documents in encoded.items():
        chunks = [each[start : start + 32] for each in documents for start in range(0, len(each), 32)]
        assert [row[column].tolist() for row in rows] == chunks


def test_separate_documents_are_padded_into_batches(corpus):
    rows = NLPDataset(corpus, GPT2, 32, False).datasets["test"]
    (batch,) = get_dataloader(rows, len(rows), num_workers=0)
    real = batch["attention_mask"] == 1
    assert batch["input_ids"][real].equal(torch.cat([row["input_ids"] for row in rows]))
    assert set(batch["input_ids"][~real].tolist()) == {50256} and batch["special_tokens_mask"][~real].all()


def test_large_data_sets_are_subsampled(corpus):
    datasets = NLPDataset(corpus, GPT2, 10_000, False, subsample_size=20).datasets
    assert datasets.num_rows == {"train": 20, "test": 2}


def test_a_tenth_is_held_out_where_there_is_no_test_split(tmp_path):
    source = write_jsonl(tmp_path / "a.jsonl", [f"text {number}" for number in range(1000)])
    sizes = NLPDataset(source, "bytes", 16, False, subsample_size=5).datasets.num_rows
    assert sizes["train"] + sizes["test"] == 1000 and 70 < sizes["test"] < 130


def test_a_folder_that_the_original_saved_counts_as_processed(tmp_path):
    from datasets import Dataset, DatasetDict

    DatasetDict(train=Dataset.from_dict({"input_ids": [[1, 2]]})).with_format("torch").save_to_disk(tmp_path / "old")
    assert NLPDataset.load_dataset(tmp_path / "old")["train"][0]["input_ids"].tolist() == [1, 2]


def test_ranks_get_equally_many_rows_and_share_none():
    import torch.testing._internal.distributed.fake_pg  # Registers the backend.

    taken = []
    for rank in range(3):
        torch.distributed.init_process_group("fake", rank=rank, world_size=3, store=torch.distributed.HashStore())
        try:
            taken.append(torch.cat(list(get_dataloader(range(10), 2, num_workers=0))))
        finally:
            torch.distributed.destroy_process_group()
    assert torch.stack(taken).shape == (3, 3) and len(torch.cat(taken).unique()) == 9
