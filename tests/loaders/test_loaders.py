import pickle
import subprocess
import sys
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers

from tests.helpers.builds import byte_ids, sample_texts, write_jsonl
from tests.helpers.trainer_readers import EOS, PAD
from tests.test_docs import ROOT, blocks
from tokenmill.engine.core.errors import TokenmillError
from tokenmill.loaders import TokenDataset, collate, tf_dataset, torch_loader

TEXTS = sample_texts(61)
MASK = 0
SMALL = {
    "vocab_size": 259,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}


@pytest.fixture(autouse=True)
def one_thread():
    """With models this small, PyTorch's threads only wait for each other, and on a busy machine for long."""
    torch.set_num_threads(1)


@pytest.fixture
def built(mill, tmp_path):
    def run(records=TEXTS, **options):
        mill(write_jsonl(tmp_path / "in.jsonl", records), **options)
        return tmp_path / "out"

    return run


def causal_model():
    torch.manual_seed(0)
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(use_cache=False, **SMALL))


def assert_learns(model, batches):
    optimizer, losses = torch.optim.AdamW(model.parameters(), lr=0.01), []
    for _, batch in zip(range(20), batches, strict=False):
        loss = model(**batch).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    assert np.mean(losses[-3:]) < 0.75 * losses[0]


def test_a_causal_model_learns_from_megatron_files(built):
    assert_learns(causal_model(), torch_loader(built(), batch_size=8, seq_len=64))


def test_a_masked_model_learns_from_tfrecords(built):
    def masked(batch):
        chosen = (torch.rand(batch["input_ids"].shape) < 0.2) & (batch["input_ids"] < PAD)
        ids = batch["input_ids"]
        return batch | {"input_ids": ids.masked_fill(chosen, MASK), "labels": ids.masked_fill(~chosen, -100)}

    torch.manual_seed(0)
    model = transformers.BertForMaskedLM(transformers.BertConfig(**SMALL))
    assert_learns(model, map(masked, torch_loader(built(format="tfrecord", seq_len=64), batch_size=16)))


def test_packed_documents_do_not_see_each_other(built):
    dataset = TokenDataset(built(["one two", "three", "x" * 20], format="arrow", pack="best-fit", seq_len=21))
    batch = collate(dataset)([dataset[0]])
    assert batch["position_ids"].tolist() == [[*range(8), *range(6), *range(7)]]
    assert batch["labels"].tolist() == [[-100, *b"ne two", EOS, -100, *b"hree", EOS, *[-100] * 7]]
    model = causal_model()
    alone = model(torch.tensor(byte_ids(["three"]))).logits
    assert torch.allclose(model(**batch).logits[:, 8:14], alone, atol=1e-5)


@pytest.mark.parametrize(
    "options",
    [
        {"format": "arrow", "pack": "best-fit", "seq_len": 1024},
        {"format": "tfrecord", "pack": "best-fit", "seq_len": 1024},
        {"format": "parquet", "pack": "concat", "seq_len": 1024},
        {"format": "megatron", "files": 2},
        {"format": "megatron", "split_sentences": True},
        {"format": "megatron", "pack": "concat", "seq_len": 100},
        {"format": "nanogpt", "files": 2},
        {"format": "datatrove", "files": 2},
    ],
    ids=lambda options: "-".join(map(str, options.values())),
)
def test_the_manuals_loop_keeps_documents_apart(built, options, monkeypatch):
    monkeypatch.chdir(built([text[: 150 + 9 * number] for number, text in enumerate(TEXTS[:14])], **options).parent)
    torch.manual_seed(0)
    model, calls = transformers.LlamaForCausalLM(transformers.LlamaConfig(**SMALL)), []

    def watched(**batch):
        output = model(**batch)
        calls.append((batch, output.logits.detach()))
        return SimpleNamespace(loss=output.loss)

    loop = blocks(ROOT / "docs/loaders.md", "python")[0]
    exec(loop.replace("num_workers=2", "num_workers=0").replace("range(3)", "range(1)"), {"model": watched})
    [(batch, logits)] = calls
    for ids, labels, row in zip(batch["input_ids"], batch["labels"], logits, strict=True):
        real = int((ids != PAD).sum())
        for start, stop in pairwise(sorted({0, *(np.flatnonzero(ids == EOS) + 1), real})):
            assert torch.allclose(row[start:stop], model(ids[None, start:stop]).logits[0], atol=1e-5)
            assert labels[start] == -100 and labels[start + 1 : stop].equal(ids[start + 1 : stop])
        assert (labels[real:] == -100).all()


def test_positions_that_were_built_reach_the_model(built):
    [row] = TokenDataset(built(["one", "four"], format="arrow", pack="concat", seq_len=11, position_ids=True))
    assert row["position_ids"].tolist() == [*range(4), *range(5), *range(2)] and "attention_mask" not in row


@pytest.mark.parametrize("format", ["megatron", "nanogpt", "datatrove"])
def test_a_stream_is_cut_across_files_and_loses_nothing(built, format):
    folder = built(format=format, files=3)
    rows = list(TokenDataset(folder, seq_len=1000))
    assert {len(row["input_ids"]) for row in rows} == {1000}
    ids, mask, labels = (np.concatenate([row[name] for row in rows]) for name in rows[0])
    assert ids[mask == 1].tolist() == labels[labels != -100].tolist() == np.concatenate(byte_ids(TEXTS)).tolist()
    assert [row["input_ids"].tolist() for row in TokenDataset(folder)] == byte_ids(TEXTS)


def test_two_torch_ranks_get_disjoint_rows(built):
    folder = built(format="parquet", files=2)

    def rows(rank, epoch, **options):
        loader = torch_loader(folder, batch_size=4, rank=rank, world_size=2, **options)
        loader.sampler.set_epoch(epoch)
        pairs = (pair for batch in loader for pair in zip(batch["input_ids"], batch["attention_mask"], strict=True))
        return [tuple(ids[mask == 1].tolist()) for ids, mask in pairs]

    first, second = rows(0, 0), rows(1, 0)
    assert len(first) == len(second) == 30
    assert len({*first, *second} & set(map(tuple, byte_ids(TEXTS)))) == 60
    assert first == rows(0, 0, num_workers=1) != rows(0, 1)


@pytest.mark.parametrize("format", ["tfrecord", "arrow"])
def test_two_tensorflow_ranks_get_disjoint_rows(built, format):
    texts = [f"Text {number}" for number in range(61)]
    folder = built(texts, format=format, pack="chunk", seq_len=10, files=3)
    pipelines = [tf_dataset(folder, batch_size=8, rank=rank, world_size=2) for rank in (0, 1)]

    def rows(pipeline):
        return [bytes(row[row < PAD].tolist()).decode() for b in pipeline.as_numpy_iterator() for row in b["input_ids"]]

    first, second = map(rows, pipelines)
    assert len(first) == len(second) == 30
    assert len({*first, *second} & set(texts)) == 60
    assert len(pipelines[0]) == 4
    assert rows(pipelines[0]) != first


def test_the_manuals_tensorflow_loop_runs(built, monkeypatch):
    monkeypatch.chdir(built(format="tfrecord", seq_len=64).parent)
    shapes = []
    loop = blocks(ROOT / "docs/loaders.md", "python")[1]
    exec(loop, {"train_step": lambda *columns: shapes.append([tuple(column.shape) for column in columns])})
    assert shapes[0] == [(32, 64)] * 3


def test_a_tensorflow_model_learns(built):
    import tensorflow as tf

    logits, losses = tf.Variable(tf.zeros([259, 259])), []
    for batch in tf_dataset(built(format="tfrecord", pack="concat", seq_len=64), batch_size=16).take(20):
        ids, mask = batch["input_ids"], batch["input_mask"][:, 1:] == 1
        with tf.GradientTape() as tape:
            each = tf.nn.sparse_softmax_cross_entropy_with_logits(ids[:, 1:], tf.gather(logits, ids[:, :-1]))
            loss = tf.reduce_mean(each[mask])
        logits.assign_sub(100 * tf.convert_to_tensor(tape.gradient(loss, logits)))
        losses.append(float(loss))
    assert np.mean(losses[-3:]) < 0.75 * losses[0]


@pytest.mark.parametrize("format", ["arrow", "megatron"])
def test_pairs_become_inputs_and_labels(built, format):
    dataset = TokenDataset(built([{"text": "a", "en": "bcd"}, {"text": "ef", "en": "g"}], target="en", format=format))
    batch = collate(dataset)(list(pickle.loads(pickle.dumps(dataset))))
    assert {name: table.tolist() for name, table in batch.items()} == {
        "input_ids": [[*b"a", EOS, PAD], [*b"ef", EOS]],
        "attention_mask": [[1, 1, 0], [1, 1, 1]],
        "labels": [[*b"bcd", EOS], [*b"g", EOS, -100, -100]],
    }


def test_mistakes_are_explained(built):
    folder = built(format="arrow", seq_len=32)
    assert len(TokenDataset(folder, seq_len=32)) == len(TokenDataset(folder))
    with pytest.raises(TokenmillError, match="build again with --seq-len"):
        TokenDataset(folder, seq_len=16)
    with pytest.raises(TokenmillError, match="no test split"):
        TokenDataset(folder, "test")
    with pytest.raises(TokenmillError, match="not 2 of 2"):
        torch_loader(folder, batch_size=1, rank=2, world_size=2)
    dataset = TokenDataset(folder)
    built(TEXTS[::-1], format="arrow", seq_len=32)
    with pytest.raises(TokenmillError, match="built again"):
        dataset[0]


def test_importing_the_loaders_loads_no_framework():
    code = "import sys, tokenmill.loaders; sys.exit(bool({'torch', 'tensorflow', 'prefect'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
