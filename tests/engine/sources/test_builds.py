"""What only a whole build shows: tasks, the spool, the cache and the ledger."""

import gzip
import os
import threading

import pandas as pd
import pytest

from tests.helpers.builds import byte_ids, data_files, read_json, read_megatron, sample_texts, stage_counts, write_jsonl
from tests.helpers.layout import cache_of, store_entries
from tests.helpers.source_files import SHAPES, job_for, jsonl, put, rows_of
from tokenmill.engine import filters
from tokenmill.engine.core.errors import TokenmillError, TransientError
from tokenmill.engine.sharding import spool
from tokenmill.engine.sharding.groups import known_keys
from tokenmill.engine.sources.listing.source import list_source
from tokenmill.engine.sources.readers import jsonl as jsonl_reader
from tokenmill.engine.storage import cache

TEXTS = sample_texts(120)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def packed(tmp_path):
    return put(tmp_path / "a.jsonl.gz", gzip.compress(jsonl(rows_of(TEXTS))))


@pytest.fixture
def unpacked(monkeypatch):
    """The pieces that feeders write, each with the number of pieces in the spool at that time."""
    seen, unpack = [], spool.unpack

    def watched(settings, uncut, stem, strict):
        for shard in unpack(settings, uncut, stem, strict=strict):
            seen.append(len(list(stem.parent.glob("*.0"))))
            yield shard

    monkeypatch.setattr(spool, "unpack", watched)
    return seen


def left_in_spool(out):
    return list(cache_of(out).glob("spool/*/*/*"))


@pytest.mark.prefect
def test_any_mix_of_shapes_gives_the_bytes_of_the_plain_file(mill, tmp_path, out):
    for number, (name, write) in enumerate(SHAPES.items()):
        put(tmp_path / "in" / f"{number:02d}{name}", write(rows_of(TEXTS[number * 6 : number * 6 + 6])))
    frame = pd.DataFrame({"text": TEXTS[6 * len(SHAPES) :]})
    mill(write_jsonl(tmp_path / "plain.jsonl", TEXTS), out=tmp_path / "plain")
    mill([tmp_path / "in", frame], shard_size="2kB")
    assert data_files(out) == data_files(tmp_path / "plain")
    mill([tmp_path / "in", frame.copy()], shard_size="2kB")
    assert stage_counts(out, "tokenize")[0] == stage_counts(out, "shard")[0] == 0


@pytest.mark.prefect
def test_the_spool_is_bounded_and_a_rebuild_inflates_nothing(mill, packed, out, unpacked, monkeypatch):
    mill(packed, shard_size="3kB", workers=1)
    assert read_megatron(out) == byte_ids(TEXTS)
    assert len(unpacked) > 12
    assert max(unpacked) <= 4
    assert not left_in_spool(out)
    job = job_for(out, packed, shard_size="3kB")
    assert all(key for _, key in known_keys(job, 0, list_source(job, 0)))

    unpacked.clear()
    monkeypatch.setattr(filters, "all_records", None)
    mill(packed, shard_size="3kB", shuffle=True)
    assert (unpacked, stage_counts(out, "tokenize")[0]) == ([], 0)


def test_damaged_entries_of_a_compressed_file_are_made_again(mill, packed, out):
    mill(packed, shard_size="8kB")
    entries = store_entries(out)
    for entry in entries[:3]:
        entry.write_bytes(entry.read_bytes()[::-1])
    mill(packed, shard_size="8kB", name="data", files=2)
    assert stage_counts(out, "tokenize") == (3, len(entries) - 3)


@pytest.mark.prefect
def test_a_feeder_that_dies_is_retried_without_losing_or_repeating(mill, packed, out, monkeypatch):
    unpack, tries = spool.unpack, []

    def dying(settings, uncut, stem, strict):
        tries.append(stem)
        for number, shard in enumerate(unpack(settings, uncut, stem, strict=strict)):
            if number == 3 and len(tries) == 1:
                raise TransientError("died")
            yield shard

    monkeypatch.setattr(spool, "unpack", dying)
    mill(packed, shard_size="8kB")
    assert (len(tries), read_megatron(out)) == (2, byte_ids(TEXTS))
    assert not left_in_spool(out)


def test_a_killed_builds_spool_is_removed_and_a_running_builds_is_not(mill, packed, tmp_path, out):
    options, never = {"cache_dir": tmp_path / "cache"}, threading.Event()
    dead, alive = (job_for(folder, packed, **options) for folder in (out, tmp_path / "other"))
    with cache.in_use(alive.folders, alive.recipe):
        pieces = [put(spool.Spool(job.folders, never).folder / "0-0-0.0", "piece") for job in (dead, alive)]
        mill(packed, **options)
    assert [piece.exists() for piece in pieces] == [False, True]


def test_a_bad_file_stops_neither_the_others_nor_a_feeder_for_good(mill, packed, tmp_path, out):
    cut_short = put(tmp_path / "cut.jsonl.gz", gzip.compress(jsonl(rows_of(sample_texts(60, seed=1))))[:-9])
    with pytest.raises(TokenmillError, match=r"cut\.jsonl\.gz: the gzip data is cut short"):
        mill([cut_short, packed], shard_size="8kB", on_bad_record="skip")
    assert not left_in_spool(out)
    mill(packed, shard_size="8kB", on_bad_record="skip")
    assert stage_counts(out, "tokenize")[0] == 0


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_a_bad_record_is_named_by_file_and_line(suffix, mill, tmp_path, out):
    data = jsonl(rows_of(TEXTS[:100])) + b'\n{"text": 5}\n' + jsonl(rows_of(TEXTS[100:]))
    path = put(tmp_path / f"a.jsonl{suffix}", gzip.compress(data) if suffix else data)
    with pytest.raises(TokenmillError, match=f"a.jsonl{suffix}, line 102: the field 'text' holds a number"):
        mill(path, shard_size="16kB")
    mill(path, shard_size="16kB", on_bad_record="skip")
    assert (read_json(out, "rejects.jsonl")["line"], read_megatron(out)) == (102, byte_ids(TEXTS))


def test_a_file_that_changes_while_it_is_read_is_read_again(mill, tmp_path, out, monkeypatch):
    path, parse, rest = write_jsonl(tmp_path / "a.jsonl", TEXTS[:50]), jsonl_reader.READER.parse, [TEXTS]

    def rewriting(*arguments):
        if rest:
            write_jsonl(path, rest.pop())
        return parse(*arguments)

    monkeypatch.setattr(jsonl_reader.READER, "parse", rewriting)
    mill(path, shard_size="16kB")
    assert read_megatron(out) == byte_ids(TEXTS)


def test_touching_and_copying_tokenize_nothing_and_a_new_file_only_itself(mill, packed, tmp_path, out):
    plain = write_jsonl(tmp_path / "b.jsonl", ["one more"])
    mill(f"{tmp_path}/*.jsonl*", shard_size="16kB")
    os.utime(plain)
    put(tmp_path / "c.jsonl.gz", packed.read_bytes())
    write_jsonl(tmp_path / "d.jsonl", ["new"])
    mill(f"{tmp_path}/*.jsonl*", shard_size="16kB")
    assert stage_counts(out, "tokenize")[0] == 1
    assert read_megatron(out) == byte_ids([*TEXTS, "one more", *TEXTS, "new"])


@pytest.mark.parametrize("inner", ["out", "."])
def test_its_own_output_is_never_input(inner, mill, tmp_path):
    folder = write_jsonl(tmp_path / "in" / "a.jsonl", [*TEXTS[:5], {"text": 1}]).parent
    options = {"out": folder / inner, "format": "parquet", "on_bad_record": "skip", "cache_dir": folder / "cache"}
    first = mill(folder, **options)
    assert mill(folder, **options) == first
    with pytest.raises(TokenmillError, match="would replace"):
        mill(folder / inner / first["files"][0]["path"], **options)


def test_what_is_left_out_is_in_the_ledger_and_never_tokenized(mill, packed, tmp_path, out):
    more = write_jsonl(tmp_path / "b.jsonl", sample_texts(30, seed=1))
    manifest = mill(f"{tmp_path}/*.jsonl*", limit=20, min_chars=300, shard_size="8kB")
    kept = [text for text in TEXTS if len(text) >= 300][:20]
    passed = TEXTS.index(kept[-1]) + 1
    assert read_megatron(out) == byte_ids(kept)
    assert manifest["documents"]["dropped"] == {"limit": 150 - passed, "too_few_chars": passed - 20}
    assert manifest["tokens"]["read"] == sum(len(text.encode()) for text in kept)

    manifest = mill([packed, more], sample_size=25, shard_size="8kB")
    assert [each["documents"]["dropped"] for each in manifest["inputs"]] == [{"subsample": 95}, {"subsample": 5}]


def test_a_sources_own_splits_are_kept(mill, tmp_path, out):
    write_jsonl(tmp_path / "in" / "train.jsonl", TEXTS[:9])
    write_jsonl(tmp_path / "in" / "dev.jsonl", TEXTS[9:12])
    mill(tmp_path / "in", keep_splits=True)
    assert (read_megatron(out), read_megatron(out, "validation")) == (byte_ids(TEXTS[:9]), byte_ids(TEXTS[9:12]))
