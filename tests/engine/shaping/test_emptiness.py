import gzip

import pytest

from tests.helpers.builds import sample_texts, write_jsonl
from tokenmill import Recipe
from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.shaping.emptiness import glob_hint


@pytest.fixture
def files(tmp_path):
    return [write_jsonl(tmp_path / f"{seed}.jsonl", sample_texts(40, seed)) for seed in range(2)]


@pytest.fixture
def no_writing(monkeypatch):
    def write(context, windows):
        list(windows)
        pytest.fail("the build went on to write")

    monkeypatch.setattr("tokenmill.engine.pipeline.build.write", write)


@pytest.mark.parametrize(
    ("texts", "options", "message"),
    [
        ([], {}, "it is empty.*3 sources of a glob, quote it"),
        ([" "], {}, "1 empty"),
        (sample_texts(5), {"dedup": True}, "5 duplicate"),
        (["long " * 1000], {"weight": [1, 0.0001, 1]}, "1 mix"),
        (["text"], {"test": 1e-6}, "test split would be empty"),
    ],
)
def test_it_fails_before_the_writing(mill, files, tmp_path, no_writing, texts, options, message):
    with pytest.raises(TokenmillError, match=message):
        mill([files[0], write_jsonl(tmp_path / "middle.jsonl", texts), files[1]], **options)


def test_a_bad_file_is_not_taken_for_an_empty_source(mill, files, tmp_path):
    (tmp_path / "bad.jsonl.gz").write_bytes(gzip.compress(files[0].read_bytes())[:-200])
    with pytest.raises(TokenmillError, match=r"bad\.jsonl\.gz") as raised:
        mill([tmp_path / "bad.jsonl.gz", *files])
    assert "No documents" not in str(raised.value)


@pytest.mark.parametrize("sources", [["a.jsonl"], ["web/*.jsonl", "books/*.jsonl"], ["x/a.txt", "y/b.csv"]])
def test_other_sources_get_no_advice_on_globs(sources):
    assert not glob_hint(Recipe(sources=sources, tokenizer="bytes", out="out"))
