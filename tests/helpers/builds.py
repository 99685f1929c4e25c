"""Corpora, readers and commands that many tests share."""

import functools
import json
import random
import subprocess
import sysconfig
import time
from pathlib import Path

from tools.machine import TOKENMILL

GPT2 = "openai-community/gpt2"


@functools.cache
def _paragraphs():
    source = Path(sysconfig.get_path("stdlib"), "pydoc_data", "topics.py")
    namespace = {}
    exec(source.read_text(encoding="utf-8"), namespace)
    return [block for topic in namespace["topics"].values() for block in topic.split("\n\n") if len(block) > 40]


def sample_texts(count, seed=0):
    """Distinct documents of real prose, from Python's own manual."""
    rng = random.Random(seed)
    return [
        f"Document {seed}.{number} — " + "\n\n".join(rng.choices(_paragraphs(), k=rng.randint(1, 4)))
        for number in range(count)
    ]


def write_jsonl(path, records):
    """Write records, of which a str stands for {"text": str}."""
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = ({"text": record} if isinstance(record, str) else record for record in records)
    path.write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows), encoding="utf-8")
    return path


def read_megatron(out, split="train", stem="data_text_document"):
    """Each document's ids, through megatron-core's own reader."""
    from megatron.core.datasets.indexed_dataset import IndexedDataset

    dataset = IndexedDataset(str(Path(out, split, stem)))
    borders = dataset.document_indices.tolist()
    return [
        [token for sequence in range(start, stop) for token in dataset[sequence].tolist()]
        for start, stop in zip(borders, borders[1:], strict=False)  # noqa: RUF007
    ]


def byte_ids(texts):
    """What the `bytes` tokenizer makes of whole documents."""
    return [[*text.encode(), 258] for text in texts]


def data_files(out):
    """The bytes of every data file that the manifest lists, by path."""
    return {file["path"]: Path(out, file["path"]).read_bytes() for file in read_json(out, "manifest.json")["files"]}


def read_json(*path):
    return json.loads(Path(*path).read_text(encoding="utf-8"))


def stage_counts(out, stage):
    """How many of a stage's tasks the latest run computed, and how many it found cached."""
    figures = read_json(out, "run.json")["stages"][stage]
    return figures["computed"], figures["cached"]


def run_cli(*arguments, check=True, **settings):
    result = subprocess.run([*TOKENMILL, *map(str, arguments)], capture_output=True, text=True, check=False, **settings)
    assert not check or result.returncode == 0, result.stderr
    return result


def wait_until(condition, seconds=120):
    """Poll until `condition()` is true, and return its value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return value
