"""What users run today, each written the way that its own manual suggests, on every core.

Usage: python -m benchmarks.peers NAME OUT ARGUMENT...
"""

import io
import json
import multiprocessing
import os
import pickle
import sys
import tarfile
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

CORES = len(os.sched_getaffinity(0))
_worker: dict[str, Any] = {}


def _in_pool(work: Callable[[list[Any]], Any], items: Iterable[Any], size: int = 200) -> Iterator[Any]:
    """Forked, so that workers inherit whatever `_worker` holds."""
    items = iter(items)
    with multiprocessing.get_context("fork").Pool(CORES) as pool:
        yield from pool.imap(work, iter(lambda: list(islice(items, size)), []))


def _auto_tokenizer(name: str) -> Any:
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(name, model_max_length=1 << 30)


def _sentence_splitter() -> Any:
    from nltk.tokenize import PunktTokenizer

    return PunktTokenizer("english")


def datatrove(out: Path, folder: str, tokenizer: str) -> None:
    """It gives each task whole files, so `folder` holds the input in one piece for each core."""
    from datatrove.executor import LocalPipelineExecutor
    from datatrove.pipeline.readers import JsonlReader
    from datatrove.pipeline.tokens import MegatronDocumentTokenizer

    writer = MegatronDocumentTokenizer(str(out), tokenizer_name_or_path=tokenizer, eos_token="<|endoftext|>")
    LocalPipelineExecutor([JsonlReader(folder), writer], tasks=CORES, logging_dir=str(out / "logs")).run()


def bare_gigatoken(out: Path, path: str, tokenizer: str) -> None:
    """The method of Megatron-LM's fast script, without its imports and its index, and with no sync."""
    import awkward
    import gigatoken

    ids = gigatoken.Tokenizer(tokenizer).encode_files(gigatoken.JsonlFileSource([path]))
    awkward.to_numpy(awkward.flatten(ids)).astype("uint16").tofile(out / "tokens.bin")


def _encode(lines: list[str]) -> bytes:
    import numpy as np

    ids = chain.from_iterable(_worker["tokenizer"].encode(json.loads(line)["text"]) for line in lines)
    return np.fromiter(ids, "int32").tobytes()


def encode_pool(out: Path, path: str, tokenizer: str) -> None:
    _worker["tokenizer"] = _auto_tokenizer(tokenizer)
    with Path(path).open() as lines, (out / "tokens.bin").open("wb") as file:
        file.writelines(_in_pool(_encode, lines))


def _load(out: Path, path: str) -> Any:
    import datasets

    return datasets.load_dataset("json", data_files=path, split="train", cache_dir=str(out / "cache"))


def datasets_blocks(out: Path, path: str, name: str, length: str) -> None:
    tokenizer, size, rows = _auto_tokenizer(name), int(length), _load(out, path)

    def cut(batch: dict[str, list[list[int]]]) -> dict[str, list[list[int]]]:
        joined = {column: list(chain.from_iterable(values)) for column, values in batch.items()}
        starts = range(0, len(joined["input_ids"]) - size + 1, size)
        return {column: [values[start : start + size] for start in starts] for column, values in joined.items()}

    rows = rows.map(
        lambda batch: tokenizer(batch["text"]), batched=True, num_proc=CORES, remove_columns=rows.column_names
    )
    rows.map(cut, batched=True, num_proc=CORES)


def datasets_chat(out: Path, path: str, name: str) -> None:
    tokenizer, rows = _auto_tokenizer(name), _load(out, path)
    rows.map(
        lambda batch: dict(tokenizer.apply_chat_template(batch["messages"], return_dict=True)),
        batched=True,
        num_proc=CORES,
        remove_columns=rows.column_names,
    )


def _write_examples(lines: list[str]) -> None:
    import tensorflow as tf

    if "writer" not in _worker:
        _worker["writer"] = tf.io.TFRecordWriter(str(_worker["out"] / f"{os.getpid()}.tfrecord"))
    tokenizer, length = _worker["tokenizer"], _worker["length"]

    def emit(ids: list[int]) -> None:
        ids = [tokenizer.cls_token_id, *ids[: length - 2], tokenizer.sep_token_id]
        padding = [0] * (length - len(ids))
        columns = {"input_ids": ids + padding, "input_mask": [1] * len(ids) + padding, "segment_ids": [0] * length}
        features = {name: tf.train.Feature(int64_list=tf.train.Int64List(value=row)) for name, row in columns.items()}
        _worker["writer"].write(tf.train.Example(features=tf.train.Features(feature=features)).SerializeToString())

    for line in lines:
        ids: list[int] = []
        for sentence in _worker["splitter"].tokenize(json.loads(line)["text"]):
            ids += tokenizer.encode(sentence, add_special_tokens=False)
            if len(ids) >= length - 2:
                emit(ids)
                ids = []
        if ids:
            emit(ids)
    _worker["writer"].flush()


def tfrecord_pool(out: Path, path: str, tokenizer: str, length: str) -> None:
    _worker.update(out=out, tokenizer=_auto_tokenizer(tokenizer), splitter=_sentence_splitter(), length=int(length))
    with Path(path).open() as lines:
        list(_in_pool(_write_examples, lines))


def _split(lines: list[str]) -> str:
    texts = (json.loads(line)["text"].replace("\n", " ") for line in lines)
    return "".join("\n".join(_worker["splitter"].tokenize(text)) + "\n\n" for text in texts)


def punkt_pool(out: Path, path: str) -> None:
    _worker["splitter"] = _sentence_splitter()
    with Path(path).open() as lines, (out / "sentences.txt").open("w") as file:
        file.writelines(_in_pool(_split, lines))


def _batch_pairs(lines: list[tuple[str, str]]) -> list[bytes]:
    import numpy as np

    model, budget = _worker["model"], _worker["budget"]
    pairs = [[[model.bos_id(), *model.encode(side.rstrip("\n")), model.eos_id()] for side in pair] for pair in lines]
    batches: list[list[list[list[int]]]] = [[]]
    widths = [0, 0]
    for pair in sorted(pairs, key=lambda pair: (len(pair[0]), len(pair[1]))):
        widths = [max(width, len(side)) for width, side in zip(widths, pair, strict=True)]
        if batches[-1] and sum(widths) * (len(batches[-1]) + 1) > budget:
            batches.append([])
            widths = [len(side) for side in pair]
        batches[-1].append(pair)

    def padded(rows: tuple[list[int], ...]) -> Any:
        width = max(map(len, rows))
        return np.array([row + [model.pad_id()] * (width - len(row)) for row in rows])

    return [
        pickle.dumps(dict(zip(("src", "tgt"), map(padded, zip(*batch, strict=True)), strict=True))) for batch in batches
    ]


def sentencepiece_pool(out: Path, source: str, target: str, model: str, budget: str) -> None:
    import sentencepiece

    _worker.update(model=sentencepiece.SentencePieceProcessor(model), budget=int(budget))
    with Path(source).open() as left, Path(target).open() as right, tarfile.open(out / "batches.tar", "w") as tar:
        batches = chain.from_iterable(_in_pool(_batch_pairs, zip(left, right, strict=True), 50_000))
        for number, batch in enumerate(batches):
            member = tarfile.TarInfo(f"{number}.pkl")
            member.size = len(batch)
            tar.addfile(member, io.BytesIO(batch))


def empty_flow(out: Path) -> None:
    from prefect import flow, task

    flow(lambda: task(lambda: None, name="nothing")(), name="empty")()


if __name__ == "__main__":
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    Path(sys.argv[2]).mkdir(parents=True, exist_ok=True)
    globals()[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:])
