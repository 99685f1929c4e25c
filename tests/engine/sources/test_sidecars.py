"""What is published beside a corpus is not part of it, and a document is, whatever its name."""

import gzip
import json

import pytest

from tests.engine.sources.test_listing import tree
from tests.helpers.builds import write_jsonl
from tests.helpers.source_files import jsonl, parquet, put, rows_of

SUM = "9e107d9d372bb6826bd81d3542a419d6"
URLS = "".join(f"https://example.org/v1/part-{number}.jsonl.gz\n" for number in range(3000))
SIDECARS = {
    "urls.txt": URLS,
    "urls/arxiv.txt": URLS,
    "v1_7.txt": "\ufeff" + URLS.replace("\n", "\r\n"),
    "links.txt.gz": gzip.compress(b"# Fetch these.\nftp://example.org/a\n"),
    "SHA256SUMS": f"{SUM * 2}  a.jsonl\n",
    "SHA512SUMS.txt": f"{SUM * 4}  a.jsonl\n",
    "md5sum.txt": f"{SUM} *a file.jsonl\n",
    "a.jsonl.sha256": SUM * 2,
    "en_sha256.txt": f"a.jsonl\t{SUM * 2}\n",
    "sums.txt": f"MD5 (a.jsonl) = {SUM}\n",
    "shards.txt": "en/a.jsonl.zst\t1024\nen/b.jsonl.zst\t2048\n",
    "stats.txt": "The corpus has 2 documents.\n",
    "stats.json": json.dumps({"documents": 2, "text": {"bytes": 9}}, indent=1),
    "a.meta.json": json.dumps({"rows": 2}),
    "metadata.json": json.dumps({"text": "A corpus of letters."}),
    "metadata.jsonl": jsonl([{"id": 1}, {"id": 2}]),
    "metadata.parquet": parquet([{"id": 1}]),
    "file_list.csv": "path,bytes\na.jsonl,9\n",
    "dataset_infos.json": "{}",
    "LICENSE-DATA.txt": "Share alike.",
    "README_zh.txt": "自述",
    "mix.toml": 'sources = ["."]',
}


@pytest.mark.parametrize("options", [{}, {"text_unit": "line"}])
@pytest.mark.parametrize("name", SIDECARS)
def test_a_sidecar_is_passed_over(name, options, tmp_path, read):
    put(tree(tmp_path / "in", "a.jsonl") / name, SIDECARS[name])
    for source in (tmp_path / "in", f"{tmp_path}/in/*"):
        result = read(source, **options)
        assert (result.texts, result.rejects, name in result.notes[0]) == (["a.jsonl"], [], True)


@pytest.mark.parametrize("document", ["a.txt", "a.md"])
def test_a_list_beside_texts(document, tmp_path, read):
    put(tree(tmp_path / "in", document) / "urls.txt", URLS)
    assert read(tmp_path / "in").texts == [document]
    assert read(tmp_path / "in/urls.txt").texts == read(f"{tmp_path}/in/url*.txt").texts == [URLS]


@pytest.mark.parametrize(
    ("beside", "name", "content"),
    [
        ("a.jsonl", "notes.txt", "Real prose."),
        ("a.jsonl", "urls.txt", "A URL names a page.\nhttps://example.org\n"),
        ("a.jsonl", "post.txt", "https://example.org has the story."),
        ("a.jsonl", "license_plates.txt", "On cars."),
        ("a.txt", "statistics.txt", "The study of data."),
        ("a.jsonl", "metadata.jsonl", jsonl(rows_of(["a record"]))),
        ("a.jsonl", "metadata.json", json.dumps(rows_of(["one", "two"]))),
        ("a.json", "state.json", json.dumps({"text": "Ohio"})),
        ("a.jsonl", "index.csv", "text\nA row\n"),
    ],
)
def test_a_document_is_read_whatever_its_name(beside, name, content, tmp_path, read):
    put(tree(tmp_path / "in", beside) / name, content)
    result = read(tmp_path / "in")
    assert ({file for file, _ in result.origins}, result.notes) == ({beside, name}, [])


def test_beside_conversations(tmp_path, read):
    record = {"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]}
    for name, content in [("a.jsonl", record), ("index.jsonl", record), ("stats.json", {"turns": 2})]:
        write_jsonl(tmp_path / "in" / name, [content])
    put(tmp_path / "in/urls.txt", URLS)
    assert read(tmp_path / "in", chat=True, format="arrow").texts == [record] * 2
