"""Every shape of file gives the documents of the plain one."""

import codecs
import gzip
import json

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.helpers.builds import sample_texts
from tests.helpers.source_files import (
    AWKWARD,
    COMPRESSORS,
    SHAPES,
    arrow,
    delimited,
    job_for,
    jsonl,
    parquet,
    put,
    read_all,
    rows_of,
)
from tokenmill.engine.core.errors import TokenmillError

TEXTS = AWKWARD + sample_texts(60)
TEXT_SHAPES = [name for name in SHAPES if name.endswith((".jsonl", ".json", ".csv", ".tsv"))]


@pytest.mark.parametrize("name", SHAPES)
def test_each_shape_gives_the_same_documents(name, tmp_path, read):
    path = put(tmp_path / name, SHAPES[name](rows_of(TEXTS)))
    whole, cut = read(path), read(path, shard_size=2000)
    assert whole.texts == cut.texts == TEXTS
    assert whole.lines == cut.lines
    assert (len(whole.keys), whole.rejects) == (1, [])
    assert len(cut.keys) > 3


@settings(max_examples=120)
@given(st.sampled_from(list(SHAPES)), st.lists(st.text('a ",;\t\r\n\\{}[]é\u2028'), min_size=1), st.integers(1, 300))
def test_any_text_survives_any_shape_and_shard_size(tmp_path_factory, name, texts, size):
    folder = tmp_path_factory.mktemp("shape")
    path = put(folder / name, SHAPES[name](rows_of(texts)))
    assert read_all(job_for(folder / "out", path, shard_size=size, quoting="csv")).texts == texts


@pytest.mark.parametrize("name", TEXT_SHAPES)
@pytest.mark.parametrize(
    "change",
    [
        lambda data: codecs.BOM_UTF8 + data,
        lambda data: data.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n"),
        lambda data: b"\n" + data.replace(b"\n", b"\n\n \n") + b"\n",
        bytes.rstrip,
    ],
    ids=["byte-order mark", "CRLF", "blank lines", "no final newline"],
)
def test_files_as_people_save_them(name, change, tmp_path, read_any):
    texts = [f"text\u2028{number}\x85 and\x0c more" for number in range(40)]
    result = read_any(put(tmp_path / name, change(SHAPES[name](rows_of(texts)))))
    assert (result.texts, result.rejects) == (texts, [])


def test_lines_count_blank_ones_and_those_inside_cells(tmp_path, read_any):
    assert read_any(put(tmp_path / "a.jsonl", '\n{"text":"a"}\n\n' * 50)).lines == list(range(2, 150, 3))
    assert read_any(put(tmp_path / "a.csv", "text\n" + '"a\nb"\n\n' * 90)).lines == list(range(2, 270, 3))


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_streams_joined_end_to_end(suffix, tmp_path, read_any):
    parts = [jsonl(rows_of(TEXTS[:30])), b"", jsonl(rows_of(TEXTS[30:]))]
    data = b"".join(map(COMPRESSORS[suffix], parts)) + bytes(8)
    assert read_any(put(tmp_path / f"a.jsonl.{suffix}", data)).texts == TEXTS


def test_a_tiny_file_that_inflates_to_a_lot_is_still_cut(tmp_path, read):
    path = put(tmp_path / "a.jsonl.zst", COMPRESSORS["zst"](jsonl(rows_of(["x" * 10_000])) * 2000))
    result = read(path)
    assert (path.stat().st_size < 10_000, len(result.texts), len(result.keys)) == (True, 2000, 3)


def test_compression_is_known_by_its_first_bytes(tmp_path, read_any):
    assert read_any(put(tmp_path / "a.jsonl", gzip.compress(jsonl(rows_of(TEXTS))))).texts == TEXTS


def test_a_file_for_each_indented_object(tmp_path, read):
    for number, row in enumerate(rows_of(TEXTS[:9])):
        put(tmp_path / "in" / f"{number}.json", json.dumps(row, indent=number or None))
    assert read(tmp_path / "in").texts == TEXTS[:9]


def test_text_by_file_line_and_block(tmp_path, read_any):
    path = put(tmp_path / "a.txt", "\ufeff" + "one\r\n  two\u2028\r\n \t\r\n\r\nthree\r\n\r\n" * 30 + "end")
    assert read_any(path).texts == ["one\n  two\u2028\n \t\n\nthree\n\n" * 30 + "end"]
    assert read_any(path, text_unit="line").texts == ["one", "  two\u2028", " \t", "", "three", ""] * 30 + ["end"]
    blocks = read_any(path, text_unit="block")
    assert blocks.texts == ["one\n  two\u2028", "three"] * 30 + ["end"]
    assert blocks.lines == [6 * round + line for round in range(30) for line in (1, 5)] + [181]


def test_text_for_batches_is_read_by_line(tmp_path, read):
    path = put(tmp_path / "mono.de", "eins\nzwei\n")
    assert read(path, format="nemo-tar", tokens_in_batch=100).texts == ["eins", "zwei"]


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252", "gb18030"])
@pytest.mark.parametrize("name", ["a.jsonl", "a.csv", "indented.json"])
def test_other_encodings_when_named(name, encoding, tmp_path, read_any):
    texts = [f"café {number} “x”" for number in range(30)]
    path = put(tmp_path / name, SHAPES[name](rows_of(texts)).decode().encode(encoding))
    assert read_any(path, encoding=encoding).texts == texts


@pytest.mark.parametrize("write", [jsonl, parquet, arrow], ids=["jsonl", "parquet", "arrow"])
def test_nested_and_several_fields(write, tmp_path, read_any):
    rows = [{"a": {"b": f"x{n}", "c": {"d": f"y{n}"}}, "e.f": f"z{n}"} for n in range(30)] + [{"a": None, "e.f": None}]
    path = put(tmp_path / f"a.{write.__name__}", write(rows))
    expected = [(f"x{n}", f"y{n}", f"z{n}") for n in range(30)] + [(None, None, None)]
    assert read_any(path, field=["a.b", "a.c.d", "e.f"]).rows == expected


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv", "groups.parquet"])
def test_a_capital_serves_but_the_exact_name_wins(name, tmp_path, read):
    assert read(put(tmp_path / name, SHAPES[name]([{"Text": "a"}, {"Text": "b"}]))).texts == ["a", "b"]
    assert read(put(tmp_path / name, SHAPES[name]([{"Text": "a", "text": "b"}]))).texts == ["b"]


def test_a_value_does_not_depend_on_the_records_before_it(tmp_path, read_any):
    rows = [{"Text": "a"}, {"Text": "no", "text": "b"}, {"TEXT": "c"}, {"text": "d"}] * 20
    assert read_any(put(tmp_path / "a.jsonl", jsonl(rows))).texts == list("abcd") * 20


def test_metadata_is_ignored(tmp_path, read_any):
    extras = ["1", '"x"', '{"a":[1,{}]}', "NaN", '"\\ud800"', "1e999", "9" * 40, "[" * 500 + "]" * 500]
    lines = [f'{{"m{number % 2}":{extra},"text":"t{number}"}}\n' for number, extra in enumerate(extras)]
    assert read_any(put(tmp_path / "a.jsonl", "".join(lines))).texts == [f"t{n}" for n in range(len(extras))]


@pytest.mark.parametrize("kind", [pa.large_string(), pa.string_view(), pa.binary(), "dictionary"], ids=str)
def test_every_arrow_type_of_text(kind, tmp_path, read_any):
    column = pa.array([*TEXTS, None])
    column = column.dictionary_encode() if kind == "dictionary" else column.cast(kind)
    assert read_any(put(tmp_path / "a.parquet", parquet(pa.table({"text": column})))).texts == [*TEXTS, None]


def test_csv_without_a_header_and_with_excels_first_line(tmp_path, read_any):
    path = put(tmp_path / "a.tsv", "ja\tyes\n" * 40)
    assert read_any(path, column_names=["de", "en"], field="de", target="en").rows == [("ja", "yes")] * 40
    assert read_any(put(tmp_path / "a.csv", b"sep=;\r\n" + delimited(rows_of(TEXTS), delimiter=";"))).texts == TEXTS


@pytest.mark.parametrize("end", ["\n", "\r", "\r\r\n"])
def test_csv_as_it_is_typed_and_with_any_line_end(end, tmp_path, read_any):
    path = put(tmp_path / "a.csv", end.join(['id, "text"', *['1, "a,\nb"', "2, c"] * 30]))
    assert read_any(path).texts == ["a,\nb", "c"] * 30


def test_lists_of_sentences_when_asked_for(tmp_path, read):
    path = put(tmp_path / "a.jsonl", jsonl([{"text": ["One.", "Two."]}, {"text": "Three."}, {"text": [1]}]))
    result = read(path, sentence_lists=True)
    assert (result.texts, result.texts[0].sentences, len(result.rejects)) == (
        ["One. Two.", "Three."],
        ["One.", "Two."],
        1,
    )


@pytest.mark.parametrize("name", ["a.jsonl", "indented.json", "one-group.parquet", "stream.arrow"])
def test_chat_records_come_whole(name, tmp_path, read_any):
    call = {"role": "assistant", "tool_calls": [{"name": "f", "arguments": {"x": 1}}, {"arguments": {"y": "z"}}]}
    rows = [{"messages": [{"role": "user", "content": "hi"}, call], "id": 1}, {"messages": []}] * 10
    path = put(tmp_path / name, SHAPES[name](rows))
    assert read_any(path, chat=True, format="arrow").texts == rows
    assert read_any(path, chat=True, format="arrow", field="messages").texts == [
        {"messages": row["messages"]} for row in rows
    ]


@pytest.mark.parametrize("field", ["chat", "chat.messages"])
def test_a_chat_field_keeps_tools_and_system(field, tmp_path, read):
    chat = {"messages": [{"role": "user", "content": "hi"}], "system": "Be brief."}
    path = put(tmp_path / "a.jsonl", jsonl([{"chat": chat, "tools": [{"name": "f"}], "messages": "other"}]))
    assert read(path, chat=True, format="arrow", field=field).texts == [chat | {"tools": [{"name": "f"}]}]


def test_json_columns_are_decoded_for_chat(tmp_path, read):
    table = pa.table({"tools": pa.array(['[{"a": null}]', None], pa.json_()), "id": [1, 2]})
    assert read(put(tmp_path / "a.parquet", parquet(table)), chat=True, format="arrow").texts == [
        {"tools": [{"a": None}], "id": 1},
        {"id": 2},
    ]


def test_json_under_another_name_is_not_taken_for_prose(tmp_path, read):
    path = put(tmp_path / "part-00000", jsonl(rows_of(TEXTS)))
    with pytest.raises(TokenmillError, match=r"looks like JSON.*--input-format"):
        read(path)
    assert read(path, input_format="jsonl").texts == TEXTS


@pytest.mark.parametrize(("source", "target"), [("t.de", "t.en"), ("t.de.gz", "t.en"), ("t.de.xz", "t.en.zst")])
def test_pairs_stay_aligned(source, target, tmp_path, read_any):
    pairs = [(f"Satz {n}" * (n % 7), f"sentence {n}" * (n % 5)) for n in range(200)]
    for name, side in zip((source, target), zip(*pairs, strict=True), strict=True):
        put(tmp_path / name, COMPRESSORS.get(name.rpartition(".")[2], bytes)("\r\n".join(side).encode()))
    result = read_any(tmp_path / source, target=tmp_path / target)
    assert (result.rows, result.lines) == (pairs, list(range(1, 201)))


@pytest.mark.parametrize("counts", [(300, 299), (3, 300), (0, 2)])
def test_unequal_sides_fail_with_both_counts(counts, tmp_path, read_any):
    source, target = (put(tmp_path / name, "word\n" * count) for name, count in zip("ab", counts, strict=True))
    with pytest.raises(TokenmillError, match=f"a has {counts[0]} lines, but .*b has {counts[1]}"):
        read_any(source, target=target)


def test_a_bad_side_takes_only_its_own_pair(tmp_path, read):
    result = read(put(tmp_path / "a", b"1\n\xff\n3\n4\n"), target=put(tmp_path / "b", b"1\n2\n\xff\n4\n"))
    assert result.rows == [("1", "1"), ("4", "4")]
    assert [(place, "target" in problem) for place, problem in result.rejects] == [
        ("a, line 2", False),
        ("a, line 3", True),
    ]


def test_each_source_has_its_own_target(tmp_path, read):
    records = put(tmp_path / "r.jsonl", jsonl([{"translation": {"de": "ja", "en": "yes"}}]))
    sources = [
        {"path": put(tmp_path / "a.fr", "oui\n"), "target": put(tmp_path / "a.en", "yes\n")},
        {"path": records, "field": "translation.de", "target": "translation.en"},
    ]
    assert read(sources).rows == [("oui", "yes"), ("ja", "yes")]


@pytest.mark.parametrize("length", [5, 500_000])
@pytest.mark.parametrize("unit", [None, "line"])
def test_an_unknown_ending_does_not_turn_records_into_prose(length, unit, tmp_path, read_any):
    data = jsonl([{"content": "x" * length}] * 2)
    path = put(tmp_path / "part-00000.gz", COMPRESSORS["gz"](data))
    with pytest.raises(TokenmillError, match=r"looks like JSON.*--input-format"):
        read_any(path, text_unit=unit)
    assert read_any(path, input_format="text").texts == [data.decode()]


def test_an_unknown_ending_has_no_fields(tmp_path, read):
    path = put(tmp_path / "reviews.dat", '{"not JSON"}\nbody\n')
    with pytest.raises(TokenmillError, match=r"no field 'body'.*--input-format"):
        read(path, field="body")
    assert read(path).texts == [path.read_text()]
