"""A file that never stops growing does not hold a schedule up."""

import gzip
import os
import time

import pytest

from tests.helpers.builds import byte_ids, read_json, read_megatron, write_jsonl
from tests.helpers.source_files import job_for, jsonl, put, read_all, rows_of
from tokenmill.engine import filters
from tokenmill.engine.core.errors import StaleStateError, TokenmillError
from tokenmill.engine.sharding.groups import uncut_shards
from tokenmill.engine.sources.listing.source import list_source


def append(path, text):
    with path.open("ab") as file:
        file.write(text.encode())


@pytest.fixture
def later(monkeypatch):
    """`later(path)` moves the schedule's clock on by ten minutes, and has the file modified just then."""

    class Clock:
        ahead = 0

        def time(self):
            return time.time() + self.ahead

        def __call__(self, path):
            self.ahead += 600
            os.utime(path, (0, self.time()))

    monkeypatch.setattr("tokenmill.engine.sources.listing.settling.time", clock := Clock())
    return clock


@pytest.mark.parametrize(
    ("name", "options", "parts"),
    [
        ("log.jsonl", {}, ['{"text": "one"}\n', '{"text": "two"}\n{"text": "thr', 'ee"}\n']),
        ("log.txt", {"text_unit": "line"}, ["one\n", "two\nthr", "ee\n"]),
        ("log.txt", {"text_unit": "block"}, ["one\n\n", "two\n\nthr\n", "ee\n\n"]),
        ("log.csv", {}, ["text\r\none\r\n", 'two\r\n"thr\n', 'ee"\r\n']),
    ],
)
def test_a_log_is_read_up_to_its_last_whole_record(name, options, parts, mill, tmp_path):
    log, out = put(tmp_path / "in" / name, parts[0]), tmp_path / "out"
    mill(log.parent, **options)
    os.utime(write_jsonl(log.with_name("new.jsonl"), ["new"]), (0, 0))
    append(log, parts[1])
    mill(log.parent, settle="5m", **options)
    assert read_megatron(out) == byte_ids(["one", "two", "new"])
    assert "Still growing" in read_json(out, "run.json")["notes"][0]
    append(log, parts[2])
    mill(log.parent, settle="5m", **options)
    assert read_megatron(out) == byte_ids(["one", "two", "thr\nee" if "thr\n" in parts[1] else "three", "new"])


@pytest.mark.parametrize("shard_size", [None, 200])
def test_appending_during_the_build_changes_nothing_but_rewriting_does(shard_size, mill, tmp_path, monkeypatch):
    texts = [f"text {number}" for number in range(100)]
    log = write_jsonl(tmp_path / "log.jsonl", texts)
    mill(log)
    job, read = job_for(tmp_path / "out", log, settle="5m", shard_size=shard_size), filters.read
    monkeypatch.setattr(filters, "read", lambda *arguments: append(log, '{"te') or read(*arguments))
    assert read_all(job).texts == texts
    [shard] = uncut_shards(job, 0, list_source(job, 0))
    write_jsonl(log, texts[::-1] * 2)
    with pytest.raises(StaleStateError):
        list(read(shard))


def test_a_new_log_waits_for_one_run_only(mill, later, tmp_path):
    log = put(tmp_path / "in/log.jsonl", '{"text": "one"}\n{"te')
    with pytest.raises(TokenmillError, match="Try later"):
        mill(log.parent, settle="5m")
    later(log)
    mill(log.parent, settle="5m")
    assert read_megatron(tmp_path / "out") == byte_ids(["one"])


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        ("a.jsonl", jsonl(rows_of("abc")), jsonl(rows_of("ab"))),
        ("a.jsonl.gz", gzip.compress(jsonl(rows_of("abc"))), gzip.compress(jsonl(rows_of("abc"))) * 2 + b"\n"),
        ("a.json", b'[{"text": "a"}]\n', b'[{"text": "a"},\n{"text": "b"},\n'),
    ],
    ids=["shorter", "compressed", "array"],
)
def test_any_other_change_keeps_the_build_but_not_in_silence(name, before, after, mill, later, tmp_path):
    first = mill(path := put(tmp_path / name, before))
    assert mill(put(path, after), settle="5m") == first
    assert name in read_json(tmp_path / "out/run.json")["notes"][0]
    later(path)
    with pytest.raises(TokenmillError, match=rf"out of date.*{name}.*--settle"):
        mill(path, settle="5m")
    assert read_json(tmp_path / "out/manifest.json") == first
