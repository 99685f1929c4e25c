"""Each format through the library that its trainers read it with. A row comes back as its real ids.

Two formats have no library. nanoGPT's script maps its file with NumPy, and BERT's reads lines of text.
"""

import pickle
from itertools import pairwise
from pathlib import Path

import numpy as np

from tests.helpers.builds import read_megatron
from tokenmill.engine.formats.reading import open_files
from tokenmill.engine.storage.manifest import read_manifest

BOS, EOS, PAD = 257, 258, 256
"""Of the `bytes` tokenizer."""


def files(out, pattern="*", split="train"):
    return sorted(Path(out, split).glob(pattern))


def table(out, format="arrow", split="train"):
    import datasets

    if format == "arrow":
        return datasets.load_from_disk(str(out))[split]
    paths = list(map(str, files(out, split=split)))
    return datasets.Dataset.from_parquet(paths, cache_dir=str(Path(out).parent / "datasets-cache"))


def examples(paths, length):
    import tensorflow as tf

    features = dict.fromkeys(["input_ids", "input_mask", "segment_ids"], tf.io.FixedLenFeature([length], tf.int64))
    records = [record.numpy() for record in tf.data.TFRecordDataset(list(map(str, paths)))]
    return {name: values.numpy() for name, values in tf.io.parse_example(records, features).items()}


def tar_batches(path):
    import webdataset

    pipeline = webdataset.DataPipeline(webdataset.SimpleShardList([str(path)]), webdataset.tarfile_to_samples())
    return {sample["__key__"]: pickle.loads(sample["pkl"]) for sample in pipeline}


def _unmasked(ids, masks):
    return [np.compress(mask, row).tolist() for row, mask in zip(ids, masks, strict=True)]


def real_rows(out, format, length=None):
    if format == "megatron":
        return [row for path in files(out, "*.bin") for row in read_megatron(out, stem=path.stem)]
    if format in ("arrow", "parquet"):
        columns = table(out, format).to_dict()
        return _unmasked(columns["input_ids"], columns["attention_mask"])
    if format == "tfrecord":
        columns = examples(files(out), length)
        return _unmasked(columns["input_ids"], columns["input_mask"])
    if format == "nemo-tar":
        batches = [batch["src"] for path in files(out, "*.tar") for batch in tar_batches(path).values()]
        return [row[row != PAD].tolist() for batch in batches for row in batch]
    if format == "sentences":
        text = "".join(path.read_text(encoding="utf-8") for path in files(out))
        return [list(document.replace("\n", "").encode()) for document in text.split("\n\n")[:-1]]
    if format == "nanogpt":
        streams = [np.memmap(path, np.uint16, "r") for path in files(out, "*.bin")]
        return [row.tolist() for ids in streams for row in np.split(ids, np.flatnonzero(ids[:-1] == EOS) + 1)]
    return [row for path in files(out, "*.ds") for row in _datatrove_documents(path)]


def _datatrove_documents(path):
    """The whole file as one sample, cut where its index makes the positions start again."""
    from datatrove.utils.dataset import DatatroveFileDataset

    sample = DatatroveFileDataset(str(path), seq_len=path.stat().st_size // 2 - 1, return_positions=True)[0]
    starts = np.flatnonzero(sample["positions"].numpy() == 0)
    return [row.tolist() for row in np.split(sample["input_ids"].numpy(), starts[1:])]


def own_readers(out, split="train"):
    manifest = read_manifest(Path(out))
    return [open_files(manifest, part, Path(out).joinpath) for part in manifest.splits[split].parts]


def real_ids(rows):
    real = np.ones(len(rows.ids.values), bool) if rows.real is None else rows.real
    return [rows.ids.values[start:stop][real[start:stop]].tolist() for start, stop in pairwise(rows.ids.offsets)]
