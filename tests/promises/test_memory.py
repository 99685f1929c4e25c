"""The resident memory of real processes, which includes what Rust, Arrow and mapped files hold.

Inputs are a fraction of the stated limits, and the allowances are scaled down with them.
"""

import json
import os
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.helpers.builds import GPT2, TOKENMILL, read_json, sample_texts, write_jsonl

# A fresh parent, since a process starts with the peak of the one that forked it.
_MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss >> (20 if sys.platform == "darwin" else 10))
"""
_READ = """
import sys
from tokenmill.engine.sources.readers import reader_named
from tokenmill.engine.sources.readers.base import OpenFile
from tokenmill.engine.sources.settings import ReadSettings
path, fields = sys.argv[1], tuple(sys.argv[2:])
with open(path, "rb", buffering=0) as file:
    batches = reader_named(path.rpartition(".")[2]).read(OpenFile((), [file], ReadSettings(fields=fields)), 1 << 20)
    values = (value for batch in batches for value in batch.columns[0])
    print(sum(len(value if fields else value["messages"][0]) for value in values))
"""
LARGE, SMALL = "Some words. " * 200_000, "Not found."


def run_measured(*command):
    """The peak of the command's largest process in MB, and the last line that it printed."""
    result = subprocess.run(
        [sys.executable, "-c", _MEASURE, *map(str, command)], capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stderr
    *_, printed, peak = ["", *result.stdout.splitlines()]
    print(f"peak: {peak} MB")
    return int(peak), printed


@pytest.fixture
def build(prefect_url, tmp_path):
    """Build with one worker. Returns the peak in MB, and the ledger of documents."""
    assert os.environ["PREFECT_API_URL"] == prefect_url

    def run(source, *options):
        out = tmp_path / f"out-{source.name}"
        peak, _ = run_measured(*TOKENMILL, "build", source, "--out", out, "--workers", 1, *options)
        return peak, read_json(out, "manifest.json")["documents"]

    return run


def repeated(before, after):
    """200 rows of one large text among small ones: 480 MB once decoded."""
    return pa.DictionaryArray.from_arrays(pa.array([1] * before + [0] * 200 + [1] * after, pa.int32()), [LARGE, SMALL])


def check_reading(path, small_rows, *fields, allowance=450):
    peak, characters = run_measured(sys.executable, "-c", _READ, path, *fields)
    assert int(characters) == 200 * len(LARGE) + small_rows * len(SMALL)
    assert peak < allowance


@pytest.mark.parametrize(("before", "after"), [(0, 3000), (3000, 3000), (3000, 0)], ids=["first", "middle", "last"])
def test_parquet_rows_that_repeat_a_large_text(tmp_path, before, after):
    pq.write_table(pa.table({"text": repeated(before, after)}), tmp_path / "a.parquet", store_schema=False)
    check_reading(tmp_path / "a.parquet", before + after, "text")


@pytest.mark.parametrize("version", ["1.0", "2.0"])
def test_large_plain_parquet_rows_after_small_ones(tmp_path, version):
    column = pa.chunked_array([[SMALL] * 60_000, *[pa.array([LARGE])] * 200])
    options = {"use_dictionary": False, "compression": "zstd", "data_page_version": version}
    pq.write_table(pa.table({"text": column}), tmp_path / "a.parquet", **options)
    check_reading(tmp_path / "a.parquet", 60_000, "text")


@pytest.mark.parametrize("compression", ["snappy", "zstd"])
def test_one_parquet_page_of_many_large_rows(tmp_path, compression):
    table = pa.table({"text": [f"{number:03}{LARGE[3:]}" for number in range(200)]})
    pq.write_table(table, tmp_path / "a.parquet", compression=compression)
    check_reading(tmp_path / "a.parquet", 0, "text")


def test_large_lists_in_parquet(tmp_path):
    column = pa.ListArray.from_arrays(pa.array(range(3201), pa.int32()), repeated(3000, 0))
    pq.write_table(pa.table({"messages": column}), tmp_path / "a.parquet", store_schema=False)
    check_reading(tmp_path / "a.parquet", 3000)


@pytest.mark.parametrize("kind", ["dictionary", "view"])
def test_arrow_rows_that_share_a_large_text(tmp_path, kind):
    column = repeated(0, 0)
    if kind == "view":
        column = pa.concat_arrays([pa.array([LARGE], pa.string_view())])
        views = pa.py_buffer(column.buffers()[1].to_pybytes() * 200)
        column = pa.Array.from_buffers(pa.string_view(), 200, [None, views, *column.buffers()[2:]])
    table = pa.table({"text": column})
    with pa.ipc.new_stream(tmp_path / "a.arrow", table.schema) as writer:
        writer.write_table(table)
    check_reading(tmp_path / "a.arrow", 0, "text", allowance=250)


@pytest.mark.parametrize("tokenizer", ["google-bert/bert-base-cased", GPT2])
def test_text_without_a_space(build, tmp_path, tokenizer):
    source = write_jsonl(tmp_path / "a.jsonl", ["cafe\u0301\u088f" + "[1,2]," * 400_000])
    peak, documents = build(source, "--tokenizer", tokenizer)
    assert documents["written"] == 1 and peak < 550


def test_millions_of_tiny_documents_in_one_shard(build, tmp_path):
    (source := tmp_path / "a.txt").write_text("".join(f"{number % 3_000_000:x}\n" for number in range(5_000_000)))
    options = ["--text-unit", "line", "--shard-size", "1GB", "--dedup", "--shuffle", "--pack", "best-fit"]
    peak, documents = build(source, "--tokenizer", "bytes", "--seq-len", 512, "--format", "arrow", *options)
    assert (documents["written"], documents["dropped"]["duplicate"]) == (3_000_000, 2_000_000) and peak < 650


def test_one_document_of_millions_of_sentences(build, tmp_path):
    source = write_jsonl(tmp_path / "a.jsonl", ["No! " * 2_500_000])
    peak, documents = build(source, "--tokenizer", "bytes", "--split-sentences")
    assert documents["written"] == 1 and peak < 550


def test_a_huge_document_is_not_held_as_a_wide_string_beside_its_ids(build, tmp_path):
    (source := tmp_path / "a.jsonl").write_text(json.dumps({"text": "😀" + "Some words. " * 5_000_000}))
    peak, documents = build(source, "--tokenizer", "bytes")
    assert documents["written"] == 1 and peak < 830


def test_memory_does_not_grow_with_the_file_or_the_shard(build, tmp_path):
    block, peaks = write_jsonl(tmp_path / "block.jsonl", sample_texts(3000)).read_bytes(), []
    for size in (70, 280):
        (source := tmp_path / f"{size}.jsonl").write_bytes(block * ((size << 20) // len(block)))
        peaks.append(build(source, "--tokenizer", "bytes", "--shard-size", "1GB", "--shuffle")[0])
    assert peaks[1] - peaks[0] < 200
