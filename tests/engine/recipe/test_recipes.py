"""Recipe files, impossible combinations, and credentials."""

import pickle

import pandas as pd
import pytest

from tests.helpers.source_files import put
from tokenmill import Recipe
from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.recipe.loading import make_recipe, read_recipe_file
from tokenmill.engine.recipe.urls import expand, without_credentials

YAML = (
    "tokenizer: bytes\nout: 007\nsplit-seed: 010\neos: no\nlimit:\n"
    "sources:\n- {path: a, language: no, text-unit: line}\n"
)
TOML = (
    'tokenizer="bytes"\nout="007"\nsplit_seed=10\neos=false\n[[sources]]\npath="a"\nlanguage="no"\ntext_unit="line"\n'
)


def test_yaml_and_toml_mean_what_they_say_however_they_are_saved(tmp_path):
    files = [put(tmp_path / "r.toml", TOML), put(tmp_path / "r.yaml", YAML)]
    files += [put(tmp_path / f"w{path.suffix}", "\ufeff" + path.read_text().replace("\n", "\r\n")) for path in files]
    recipes = [make_recipe(read_recipe_file(path)).model_dump() for path in files]
    assert recipes == [recipes[0]] * 4


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("r.yaml", "out: a\nseed: 1\nout: b\n", "line 3 sets 'out' a second time"),
        ("r.yaml", "sources:\n- path: a\n  path: b\n", "line 3 sets 'path' a second time"),
        ("r.yaml", "seq-len: 1\nseq_len: 2\n", "'seq_len' is set twice"),
        ("r.yaml", "sources: *.jsonl\n", "line 1 .*in quotes"),
        ("r.yaml", 'sources: "https://me:hunter2@host/a\n', "not valid YAML"),
        ("r.yaml", "sources: !!python/name:os.getcwd\n", "not valid YAML"),
        ("r.yaml", "sources: " + "[" * 5000, "nested too deeply"),
        ("r.yaml", "out: a".encode("utf-16"), "not UTF-8"),
        ("r.yaml", "", "must hold keys and values"),
        ("r.toml", 'out = "a"\nout = "b"\n', "line 2"),
    ],
    ids=range(10),
)
def test_unclear_recipe_files_name_the_cause(name, content, message, tmp_path):
    with pytest.raises(TokenmillError, match=message) as refusal:
        read_recipe_file(put(tmp_path / name, content))
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"limit": 1, "sample_size": 1}, "--limit.*--sample-size"),
        ({"min_chars": 2, "max_chars": 1}, "--min-chars"),
        ({"encoding": "rot13"}, "--encoding: there is no text encoding"),
        ({"settle": "soon"}, "--settle: give a time"),
        ({"chat": True, "format": "arrow", "field": ["a", "b"]}, "single --field"),
        ({"config": "en"}, "--config.*hf://"),
        ({"target": "b", "text_unit": "file"}, "--text-unit"),
        ({"sources": [{"path": "a", "target": "b"}, "c"]}, "c has no target"),
        ({"sources": [{"path": "a", "field": ["x", "y"]}]}, "names 2 fields"),
        ({"sources": [{"path": "a", "wieght": 1}]}, "Did you mean 'weight'"),
    ],
)
def test_impossible_input_options(options, message):
    with pytest.raises(TokenmillError, match=message):
        make_recipe({"sources": "a", "tokenizer": "bytes", "out": "out", **options})


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("https://me:secret@host:8443/a.gz", "https://host:8443/a.gz"),
        ("https://secret@host/a@b", "https://host/a@b"),
        ("https://me:se@cr?et@host/a", "https://host/a"),
        ("https://host:8443/a@b#secret", "https://host:8443/a@b"),
        ("https://host/a?download=true&X-Amz-Signature=secret&secret", "https://host/a?download=true"),
        ("s3://key:sec/ret+@bucket/part-?.gz", "s3://bucket/part-?.gz"),
        ("s3://key:12/secret@bucket/a", "s3://bucket/a"),
        ("https://me:${PASSWORD}@host/a?token=${TOKEN}", "https://me:${PASSWORD}@host/a?token=${TOKEN}"),
        ("hf://datasets/org/name@main", "hf://datasets/org/name@main"),
        ("data/me:x@y/a?.txt", "data/me:x@y/a?.txt"),
    ],
)
def test_credentials_are_removed(given, shown):
    assert without_credentials(given) == shown
    public = Recipe(sources=given, target=given, tokenizer="bytes", out="out").public()
    assert (public.sources[0].path, public.target) == (shown, shown)


def test_urls_refer_to_the_environment(monkeypatch):
    monkeypatch.setenv("SET", "value")
    assert (expand("https://host/${SET}"), expand("${SET}/a"), expand("a/${SET}")) == (
        "https://host/value",
        "value/a",
        "a/${SET}",
    )
    with pytest.raises(TokenmillError, match="NOT_SET_ANYWHERE, which is not set"):
        expand("https://host/${NOT_SET_ANYWHERE}")


def test_data_in_memory_reaches_neither_a_parameter_nor_a_worker():
    frame = pd.DataFrame({"text": ["private words"]})
    recipe = Recipe(sources=[frame], tokenizer="bytes", out="out")
    assert recipe.model_copy(deep=True).sources[0].data is frame
    assert recipe.public().sources[0].data is None
    assert b"private words" not in pickle.dumps(recipe) + recipe.model_dump_json().encode()
