"""Sources as a shell hands them over, and beside a recipe file."""

import gzip
import shlex
import subprocess

import pyarrow as pa
import pytest

from tests.engine.sources.test_listing import tree
from tests.helpers.builds import TOKENMILL, byte_ids, data_files, read_megatron, run_cli, sample_texts, write_jsonl
from tests.helpers.source_files import parquet, put, read_all
from tokenmill.cli import build
from tokenmill.cli.options import recipe_from
from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.recipe.job import Folders, Job


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def typed(line):
    """The recipe of `tokenmill build LINE`, as bash expands it."""
    script = f"printf '%s\\0' {line} --tokenizer bytes --out out"
    words = subprocess.run(["bash", "-O", "globstar", "-c", script], capture_output=True, text=True, check=True).stdout
    return recipe_from(build.command.make_context("build", words.split("\0")[:-1]).params)


def documents(line):
    recipe = typed(line)
    result = read_all(Job(recipe, Folders.of(recipe)))
    return list(zip(result.texts, result.splits, strict=True))


def paths(line):
    return [source.path for source in typed(line).sources]


@pytest.mark.parametrize("options", ["", "--keep-splits", "--split test", "--split all", "--limit 1"])
@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        ("*.parquet", ["test.parquet", "train.parquet", "validation.parquet", "other.jsonl"]),
        ("t*.parquet", ["test.parquet", "train.parquet", "validation.parquet"]),
        ("*", ["README.md", "mix.py", "test.jsonl", "train.jsonl", "wiki.parquet"]),
        ("*", ["test/a.jsonl", "train/a.jsonl", "train/b.jsonl"]),
        ("*/", ["test/a.jsonl", "train/a.jsonl", "stray.jsonl"]),
        ("*/*.jsonl", ["test/a.jsonl", "train/a.jsonl", "train/b.jsonl"]),
        ("**/*.jsonl", ["a/test.jsonl", "a/train.jsonl", "b.jsonl"]),
    ],
)
def test_an_unquoted_glob_reads_what_the_quoted_one_does(pattern, names, options, tmp_path):
    tree(tmp_path / "data", *names)
    if options == "--split all":
        options += " --weight 1"
    unquoted = documents(f"data/{pattern} {options}")
    assert unquoted == documents(f"'data/{pattern}' {options}")
    assert "--split" in options or all(("test" in text) == (split == "test") for text, split in unquoted)


def test_the_data_files_are_those_of_the_folder(mill, tmp_path):
    for seed, name in enumerate(["books", "test", "web"]):
        write_jsonl(tmp_path / "data" / f"{name}.jsonl", sample_texts(40, seed))
    put(tmp_path / "data/empty.jsonl", "")
    mill("data", validation=0.2, shuffle=True, out="folder")
    line = f"{shlex.join(TOKENMILL)} build data/*.jsonl --tokenizer bytes --validation 0.2 --shuffle --out glob"
    subprocess.run(line, shell=True, check=True, capture_output=True)
    assert data_files("glob") == data_files("folder")
    held = read_megatron("glob") + read_megatron("glob", "validation")
    assert sorted(held) == sorted(byte_ids(sample_texts(40, 0) + sample_texts(40, 2)))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("none.jsonl", b""),
        ("none.txt", b"\n"),
        ("none.jsonl.gz", gzip.compress(b"")),
        ("none.parquet", parquet(pa.table({"text": pa.array([], pa.string())}))),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_glob_may_match_an_empty_file(name, content, tmp_path):
    put(tree(tmp_path / "data", "a.jsonl") / name, content)
    assert len(paths("data/*")) == 1


def test_globs_among_other_sources_take_one_weight_each(tmp_path):
    tree(tmp_path, "web/a.jsonl", "web/b.jsonl", "web/test.jsonl", "books/x.txt", "books/y.txt", "code.jsonl")
    assert paths("web/*.jsonl code.jsonl") == ["web/*.jsonl", "code.jsonl"]
    assert paths("web/* books/* --weight 3 --weight 1") == ["web/*.jsonl", "books/*.txt"]


def test_paths_that_may_have_been_typed_stay_sources(tmp_path):
    tree(tmp_path, "books.jsonl", "web.jsonl", "x/1.jsonl", "x/2.jsonl", "y/test.jsonl", "y/train.jsonl")
    assert paths("books.jsonl web.jsonl") == ["books.jsonl", "web.jsonl"]
    assert paths("x/2.jsonl x/1.jsonl") == ["x/2.jsonl", "x/1.jsonl"]
    assert paths("x/* --weight 1 --weight 2") == paths("x/* --separate-sources") == ["x/1.jsonl", "x/2.jsonl"]
    assert paths("x/*") == ["x/*.jsonl"]
    assert documents("y/test.jsonl") == [("y/test.jsonl", None)]
    with pytest.raises(TokenmillError, match=r"beside training data: y/test\.jsonl"):
        documents("y/train.jsonl y/test.jsonl")


@pytest.mark.parametrize("command", ["build", "plan", "download", "train-tokenizer"])
def test_a_recipe_is_neither_replaced_nor_tokenized(command, tmp_path):
    tree(tmp_path, "a.jsonl", "b.jsonl")
    put(tmp_path / "mix.toml", 'tokenizer = "bytes"\nout = "out"\n[[sources]]\npath = "a.jsonl"\n')
    assert "mix.toml has its own sources" in run_cli(command, "b.jsonl", "--recipe", "mix.toml", check=False).stderr
    assert "--recipe mix.toml" in run_cli(command, "mix.toml", check=False).stderr
    assert not (tmp_path / "out").exists()


def test_a_recipe_is_told_from_other_yaml(tmp_path, read):
    put(tmp_path / "options.yaml", "seed: 7\nshuffle: true\n")
    put(tmp_path / "page.yaml", "name: A page\nbody: Its text\n")
    broken = put(tmp_path / "broken.yml", "sources: *.jsonl\n")
    assert typed("page.yaml --recipe options.yaml").seed == 7
    assert documents("*.y*ml") == [("name: A page\nbody: Its text\n", None)]
    with pytest.raises(TokenmillError, match="is a recipe"):
        read(broken)
    assert documents("broken.yml --input-format text") == [("sources: *.jsonl\n", None)]
