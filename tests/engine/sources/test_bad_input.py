"""Bad records are named by file and line, and a damaged file is never taken for a short one."""

import gzip
import io
import tarfile
import tracemalloc
import zipfile

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers.builds import sample_texts
from tests.helpers.source_files import COMPRESSORS, SHAPES, job_for, jsonl, parquet, put, read_all, rows_of, zstd
from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.sources.problems import MAX_RECORD
from tokenmill.engine.sources.readers import parquet as reader
from tokenmill.engine.sources.readers.base import OpenFile
from tokenmill.engine.sources.settings import ReadSettings

GOOD = [f"good row {number}" for number in range(40)]


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        (b'{"text": "cut', "not valid JSON"),
        (b'{"body": "x", "meta": {"url": 1}}', "no field 'text'; --field can name one of 'body', 'meta.url'"),
        (b'{"text": 7}', "holds a number"),
        (b'{"text": ["a"]}', "holds a list"),
        (b'{"text": "\\ud83d"}', "half of a surrogate pair"),
        (b'{"text": "\xff"}', "not valid UTF-8"),
        (b'{"text": "a"}{"text": "b"}', "Extra data"),
        (b'"text"', "not a JSON object"),
        (b'{"text": "a", "m": ' + b"[" * 100_000 + b"]" * 100_000 + b"}", "nested too deeply"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_a_bad_line_among_good_ones(line, problem, suffix, tmp_path, read_any):
    data = jsonl(rows_of(GOOD[:30])) + line + b"\n" + jsonl(rows_of(GOOD[30:]))
    result = read_any(put(tmp_path / f"a.jsonl{suffix}", gzip.compress(data) if suffix else data))
    assert (result.texts, result.lines) == (GOOD, [*range(1, 31), *range(32, 42)])
    [(place, said)] = result.rejects
    assert place == f"a.jsonl{suffix}, line 31"
    assert problem in said


PARTS = [
    '{"text":"a"}',
    '{"text":"a"} {"text":"b"}',
    '{"text":',
    '"a"}',
    '{"text":"a","m":[{}',
    "{}]}",
    "",
    " ",
    "}",
    "{",
]


@given(st.lists(st.sampled_from(PARTS), max_size=6))
def test_a_record_is_exactly_one_line(tmp_path_factory, lines):
    folder = tmp_path_factory.getbasetemp() / "lines"
    result = read_all(job_for(folder / "out", put(folder / "a.jsonl", "\n".join(lines) + "\n"), on_bad_record="skip"))
    assert result.lines == [number for number, line in enumerate(lines, 1) if line == PARTS[0]]
    assert len(result.lines) + len(result.rejects) == sum(bool(line.strip()) for line in lines)


def test_bad_records_in_other_shapes(tmp_path, read_any):
    rows = rows_of(GOOD)
    rows[30]["text"] = 7
    [(place, _)] = read_any(put(tmp_path / "a.json", SHAPES["indented.json"](rows))).rejects
    assert place == "a.json, record 31"

    column = pa.array([text.encode() for text in GOOD[:30]] + [b"\xff", b"last"]).view(pa.string())
    result = read_any(put(tmp_path / "a.parquet", parquet(pa.table({"text": column}), row_group_size=4)))
    assert (result.texts, result.rejects[0][0]) == ([*GOOD[:30], "last"], "a.parquet, row 31")

    result = read_any(put(tmp_path / "a.csv", b"id,text\n" + b"1,fine\n" * 50 + b'2,a,b\n3\n4,\xff\n5,"a"b\n6,last\n'))
    assert result.texts == ["fine"] * 50 + ["last"]
    assert [place for place, _ in result.rejects] == [f"a.csv, line {line}" for line in range(52, 56)]


def test_an_undecodable_file_is_one_bad_record(tmp_path, read):
    put(tmp_path / "a.py", "fine")
    put(tmp_path / "b.py", b"#\n# caf\xe9\n")
    put(tmp_path / "c.py", "wide".encode("utf-16"))
    result = read(f"{tmp_path}/*.py")
    assert (result.texts, [place for place, _ in result.rejects]) == (["fine"], ["b.py, line 2", "c.py, line 1"])


def test_bytes_that_the_named_encoding_lacks(tmp_path, read):
    result = read(put(tmp_path / "a.txt", b"caf\xe9\n\x81\nend\n"), text_unit="line", encoding="cp1252")
    assert (result.texts, result.rejects[0][0]) == (["café", "end"], "a.txt, line 2")


@pytest.mark.parametrize("name", ["a.csv", "groups.parquet", "stream.arrow"])
def test_a_missing_column_lists_the_others(name, tmp_path, read_any):
    with pytest.raises(TokenmillError, match=f"{name}: there is no field 'body'.*'id', 'text'"):
        read_any(put(tmp_path / name, SHAPES[name](rows_of(GOOD))), field="body")


@pytest.mark.parametrize("name", [name for name in SHAPES if not name.endswith(("a.jsonl", "lines.json", "sv"))])
@pytest.mark.parametrize("kept", [0.5, -1, -8])
def test_a_file_cut_short_fails_even_with_skip(name, kept, tmp_path, read_any):
    data = SHAPES[name](rows_of(sample_texts(50)))
    with pytest.raises(TokenmillError, match=f"{name}: .*cut short"):
        read_any(put(tmp_path / name, data[: int(kept * len(data)) if kept > 0 else kept]))


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_a_damaged_second_stream_fails(suffix, tmp_path, read_any):
    stream = COMPRESSORS[suffix](jsonl(rows_of(GOOD)))
    with pytest.raises(TokenmillError, match="damaged"):
        read_any(put(tmp_path / f"a.jsonl.{suffix}", stream + b"?" + stream[1:]))


def test_a_long_zstd_window_is_refused_with_the_memory_it_needs(tmp_path, read):
    def packed(window_log):
        packer = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: window_log})
        return packer.compress(jsonl(rows_of(GOOD))) + packer.flush()

    assert read(put(tmp_path / "a.jsonl.zst", packed(28))).texts == GOOD
    with pytest.raises(TokenmillError, match="needs 2,048 MiB") as refusal:
        read(put(tmp_path / "a.jsonl.zst", packed(31)))
    assert "damaged" not in str(refusal.value)


@pytest.mark.parametrize(
    "rows",
    [
        '1\t"opens\n2\tplain\n3\tend\n',
        '1\t"opens\n2\tplain\n3\tcloses"\n',
        '1\t"opens\n2\tsays "hi"\n',
        '1\t"Hi," he said\n2\tend\n',
        '1\t"Hi"\n2\tend\n',
    ],
)
def test_tsv_rows_are_never_merged_or_unquoted_on_a_guess(rows, tmp_path, read_any):
    path = put(tmp_path / "a.tsv", "id\ttext\n" + "0\tfine\n" * 60 + rows)
    with pytest.raises(TokenmillError, match=r"a\.tsv, line 62: .*--quoting none"):
        read_any(path)
    assert read_any(path, quoting="none").texts[60:] == [row.split("\t")[1] for row in rows.splitlines()]


def test_an_unclosed_quote_in_csv_fails_even_with_skip(tmp_path, read_any):
    with pytest.raises(TokenmillError, match=r"a\.csv, line 62: a quote mark opens"):
        read_any(put(tmp_path / "a.csv", "id,text\n" + "0,fine\n" * 60 + '1,"opens\n2,plain\n'))


def _archive(kind):
    sink = io.BytesIO()
    if kind == "zip":
        with zipfile.ZipFile(sink, "w") as archive:
            archive.writestr("a.txt", "text\n")
    else:
        with tarfile.open(fileobj=sink, mode="w:gz") as archive:
            archive.addfile(tarfile.TarInfo("a.txt"))
    return sink.getvalue()


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (_archive("zip"), "zip archive"),
        (_archive("tar"), "tar archive"),
        ("one\ntwo\n".encode("utf-16"), "--encoding utf-16"),
        ("one\ntwo\n".encode("utf-16-le"), "--encoding utf-16"),
        (b"one\rtwo\rthree", "carriage return alone"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_text_is_named(data, cause, tmp_path, read):
    with pytest.raises(TokenmillError, match=cause):
        read(put(tmp_path / "data", data), text_unit="line")


def _bomb(before, after, megabytes):
    return b"".join([gzip.compress(before), gzip.compress(b"x" * (1 << 20)) * megabytes, gzip.compress(after)])


def _peak_of(work):
    tracemalloc.start()
    try:
        return work(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("shard_size", [None, "100kB"])
def test_a_record_past_the_limit_is_skipped_in_bounded_memory(shard_size, tmp_path, read):
    path = put(tmp_path / "a.jsonl.gz", _bomb(b'{"text":"a"}\n{"text":"', b'"}\n{"text":"b"}\n', 300))
    result, peak = _peak_of(lambda: read(path, shard_size=shard_size))
    assert (result.texts, result.lines) == (["a", "b"], [1, 3])
    assert result.rejects == [("a.jsonl.gz, line 2", "the record is larger than the limit of 64 MiB")]
    assert peak < 2 * MAX_RECORD


@pytest.mark.parametrize(
    ("name", "start", "options"),
    [
        ("a.jsonl.gz", b'{"text":"a"}\n{"text":"', {"on_bad_record": "fail"}),
        ("a.csv.gz", b'text\n"', {}),
        ("a.txt.gz", b"a\n\n", {"text_unit": "block"}),
    ],
)
def test_an_endless_record_is_refused_before_its_end(name, start, options, tmp_path, read):
    path = put(tmp_path / name, _bomb(start, b"", 100)[:-3])  # Reading to the end would find it cut short.
    with pytest.raises(TokenmillError, match=r"line [23]: the record is larger than the limit of 64 MiB"):
        read(path, shard_size="100kB", **options)


def test_a_huge_text_file_asks_what_a_document_is(tmp_path, read):
    [(_, problem)] = read(put(tmp_path / "a.txt.gz", _bomb(b"", b"", 200))).rejects
    assert "64 MiB" in problem
    assert "--text-unit line" in problem


def test_a_huge_row_group_is_read_once_in_bounded_memory(tmp_path):

    # A repeated text is stored once, so the footer gives no hint of the 400 MB that this holds.
    column = pa.DictionaryArray.from_arrays(pa.array([0] * 4000, pa.int32()), ["x" * 100_000])
    path = put(tmp_path / "a.parquet", parquet(pa.table({"text": column}), store_schema=False))
    with path.open("rb") as file:
        seen = [
            (len(table), pa.total_allocated_bytes())
            for table in reader.READER.tables(OpenFile((), [file], ReadSettings(fields=("text",))))
        ]
    assert sum(rows for rows, _ in seen) == 4000
    assert max(memory for _, memory in seen) < 100 << 20
