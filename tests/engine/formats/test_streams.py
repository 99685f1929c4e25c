"""Megatron, nanoGPT and datatrove."""

import pickle
from collections import Counter, defaultdict
from types import SimpleNamespace

import numpy as np
import pytest

from tests.helpers.builds import GPT2, byte_ids, read_json, read_megatron, sample_texts, write_jsonl
from tests.helpers.packing_plans import make_job
from tests.helpers.trainer_readers import EOS, files, own_readers, real_ids
from tokenmill.engine.core.arrays import Ragged
from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.formats.base import Format
from tokenmill.engine.packing.rows import Rows, make_spans


@pytest.mark.parametrize("size", [259, 65_499, 65_500, 65_536, 200_000])
def test_megatrons_width_is_megatrons_own_for_the_highest_id(size):
    from megatron.core.datasets.indexed_dataset import DType

    assert Format.of(make_job({"highest_id": size - 1}, format="megatron")).writer.dtype == DType.optimal_dtype(size)


def test_added_tokens_above_the_vocabulary_widen_the_files(mill, tmp_path):
    from tokenizers import Tokenizer, models, pre_tokenizers

    tokenizer = Tokenizer(models.WordLevel({f"w{number}": number for number in range(65_000)}, "w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.add_special_tokens([f"<{number}>" for number in range(600)])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    options = {"tokenizer": tmp_path / "tokenizer.json", "eos_token": "<599>"}
    source = write_jsonl(tmp_path / "in.jsonl", ["w7"])
    mill(source, **options)
    assert read_megatron(tmp_path / "out") == [[7, 65_599]]
    mill(source, format="datatrove", **options)
    assert np.fromfile(files(tmp_path / "out", "*.ds")[0], "<u4").tolist() == [7, 65_599]
    with pytest.raises(TokenmillError, match="holds ids up to 65,535"):
        mill(source, format="nanogpt", **options)


def test_megatron_offsets_pass_two_gigabytes(monkeypatch):
    job, sections = make_job(format="megatron"), defaultdict(list)
    monkeypatch.setattr(Rows, "tokens", lambda *_: [])
    rows = Rows(None, Ragged(make_spans(np.zeros(3), 400_000_000, 0, opens=True), np.arange(4)))
    part = SimpleNamespace(counts=Counter(), write=lambda section, data: sections[section].extend(data))
    Format.of(job).writer.encode([rows], part)
    assert sections["offsets0"] == [0, 1_600_000_000, 3_200_000_000]
    assert Format.of(job).writer.bulk_size(rows) == 4_800_000_000


def test_megatrons_builder_writes_the_same_bytes_for_each_field(mill, small_windows, tmp_path):
    import torch
    from megatron.core.datasets.indexed_dataset import IndexedDatasetBuilder

    records = [{"a": text, "b": text[:9] * (number % 3)} for number, text in enumerate(sample_texts(120))]
    mill(write_jsonl(tmp_path / "in.jsonl", records), field=["a", "b"], flat=True, name="my.prefix")
    for field in "ab":
        builder = IndexedDatasetBuilder(str(tmp_path / "expected.bin"), np.uint16)
        for record in records:
            ids = [*record[field].encode(), EOS] if record[field] else []
            builder.add_document(torch.tensor(ids), [len(ids)] if ids else [])
        builder.finalize(str(tmp_path / "expected.idx"))
        for suffix in ("bin", "idx"):
            found = tmp_path / f"out/my.prefix_{field}_document.{suffix}"
            assert found.read_bytes() == (tmp_path / f"expected.{suffix}").read_bytes()
    rows = own_readers(tmp_path / "out")[0].read(0, 2)
    assert real_ids(rows)[1] == [token for ids in byte_ids(records[1].values()) for token in ids]
    assert rows.segments.sum() == len(records[1]["b"].encode()) + 1


def test_nanogpt_finds_its_files_in_one_folder(mill, tmp_path):
    mill(write_jsonl(tmp_path / "in.jsonl", sample_texts(40)), format="nanogpt", validation=0.2, flat=True)
    out = tmp_path / "out"
    found = [np.memmap(out / name, np.uint16, "r") for name in ("train.bin", "val.bin")]
    assert sum((ids == EOS).sum() for ids in found) == 40
    assert pickle.loads((out / "meta.pkl").read_bytes()) == {"vocab_size": 259}


def test_datatroves_reader_restarts_positions_at_each_document(mill, tmp_path):
    from datatrove.utils.dataset import DatatroveFolderDataset

    mill(write_jsonl(tmp_path / "in.jsonl", ["abc", "de", "fghi"]), format="datatrove")
    dataset = DatatroveFolderDataset(str(tmp_path / "out/train"), 5, "*.ds", return_positions=True)
    assert [dataset[at]["input_ids"].tolist() for at in (0, 1)] == [[*b"abc", EOS, *b"de"], [EOS, *b"fghi", EOS]]
    assert dataset[0]["positions"].tolist() == [0, 1, 2, 3, 0, 1]
    assert files(tmp_path / "out", "*.metadata")[0].read_text().splitlines() == ["bytes|2", "12", "12 T"]


@pytest.mark.parametrize(("tokenizer", "warned"), [(GPT2, False), ("megatron-gpt-345m", True), ("bytes", True)])
def test_a_name_that_nanotron_cannot_load_is_pointed_out(mill, tmp_path, tokenizer, warned):
    mill(write_jsonl(tmp_path / "in.jsonl", ["abc"]), format="datatrove", tokenizer=tokenizer)
    assert ("Nanotron cannot load" in read_json(tmp_path, "out/run.json")["usage"]) == warned
