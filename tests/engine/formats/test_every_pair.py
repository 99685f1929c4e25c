"""One suite for every packing in every format that can express it."""

import shutil
from collections import defaultdict

import msgspec
import pytest

from tests.helpers.builds import data_files, sample_texts, stage_counts, write_jsonl
from tests.helpers.layout import PRIVATE
from tests.helpers.packing_plans import PACKINGS
from tests.helpers.trainer_readers import BOS, EOS, own_readers, real_ids, real_rows
from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.formats.trace import Trace
from tokenmill.engine.storage.manifest import Manifest

PAIRS = [(format, packing) for format, packings in PACKINGS.items() for packing in packings]
# One document is longer than two windows, and some are shorter than any row.
TEXTS = [*sample_texts(90), "Long. " + " ".join(sample_texts(110, seed=1)), "a", "é", *sample_texts(40, seed=2)]
LENGTH = 200


def options_for(format, packing):
    options = {"format": format, "pack": packing}
    if packing == "batches":
        return options | {"tokens_in_batch": 1 << 17}
    return options if packing == "none" else options | {"seq_len": LENGTH}


def documents_in(out, rows, packing):
    """Put each document together again from the rows, going by the trace."""
    pieces = defaultdict(list)
    traces = [Trace(reader.trace_path) for reader in own_readers(out)]
    for row, records in zip(rows, (trace.row(n) for trace in traces for n in range(trace.rows)), strict=True):
        text = [token for token in row if token not in (BOS, EOS)] if packing == "bert" else row
        text = text[1:] if packing == "batches" else text
        assert len(text) == records["length"].sum()
        for record in records:
            pieces[int(record["origin"]["line"])].append((record["offset"], text[: record["length"]]))
            text = text[record["length"] :]
    return [[token for _, piece in sorted(pieces[line]) for token in piece] for line in sorted(pieces)]


@pytest.mark.parametrize(("format", "packing"), PAIRS)
def test_every_token_comes_out_once(mill, small_windows, tmp_path, format, packing):
    out, source = tmp_path / "out", write_jsonl(tmp_path / "in.jsonl", TEXTS)
    manifest = mill(source, files=3, shard_size="40KB", **options_for(format, packing))
    rows = real_rows(out, format, LENGTH)

    found = documents_in(out, rows, packing)
    if format == "sentences":
        assert ["".join(bytes(ids).decode().split()) for ids in found] == ["".join(text.split()) for text in TEXTS]
    else:
        assert found == [[*text.encode(), *[EOS] * (packing != "bert")] for text in TEXTS]
    assert not msgspec.convert(manifest, Manifest).imbalances()
    assert manifest["documents"]["written"] == len(TEXTS)
    assert manifest["tokens"]["written"] == sum(map(len, rows))

    readers = own_readers(out)
    assert len(readers) == 3
    assert [row for reader in readers for piece in reader.chunks() for row in real_ids(piece)] == rows
    assert real_ids(readers[-1].read(len(readers[-1]) - 1, len(readers[-1]))) == rows[-1:]


@pytest.mark.parametrize(
    ("format", "packing"),
    [("arrow", "concat"), ("parquet", "best-fit"), ("tfrecord", "bert"), ("nemo-tar", "batches")],
)
def test_shards_and_workers_change_no_byte(mill, worker_processes, small_windows, tmp_path, format, packing):
    source = write_jsonl(tmp_path / "in.jsonl", TEXTS)
    mill(source, out=tmp_path / "a", workers=1, **options_for(format, packing))
    mill(source, out=tmp_path / "b", workers=3, shard_size="15KB", **options_for(format, packing))
    assert data_files(tmp_path / "a") == data_files(tmp_path / "b")


@pytest.mark.parametrize("format", PACKINGS)
def test_a_reader_needs_only_the_manifest_and_names_a_damaged_file(mill, tmp_path, format):
    mill(write_jsonl(tmp_path / "in.jsonl", TEXTS[:20]), **options_for(format, PACKINGS[format][0]))
    moved = (tmp_path / "out").rename(tmp_path / "moved")
    shutil.rmtree(moved / PRIVATE)
    (reader,) = own_readers(moved)
    assert sum(map(len, reader.chunks())) == len(reader)
    for path in reader.paths:
        good = path.read_bytes()
        for bad in (good[:-2], good[: len(good) // 2], good + b"\1\1", b"", None):
            path.unlink()
            if bad is not None:
                path.write_bytes(bad)
            with pytest.raises(TokenmillError, match=path.name):
                list(own_readers(moved)[0].chunks())
        path.write_bytes(good)


def test_a_new_packing_or_format_tokenizes_nothing(mill, tmp_path):
    source = write_jsonl(tmp_path / "in.jsonl", TEXTS[:20])
    for first, *others in (
        [{}, options_for("arrow", "best-fit"), options_for("nemo-tar", "batches"), {"format": "nanogpt"}],
        [options_for("tfrecord", "bert"), {"split_sentences": True}],
    ):
        mill(source, **first)
        for options in others:
            mill(source, **options)
            assert stage_counts(tmp_path / "out", "tokenize") == (0, 1), options
