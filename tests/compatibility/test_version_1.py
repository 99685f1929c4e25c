"""A folder that release 0.1.0 made stays usable. Never make version-1/ again: its age is what is tested.

It came from `tokenmill build corpus.jsonl --tokenizer bytes --validation 0.2 --out out`.
"""

import json
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from tests.helpers.builds import byte_ids, data_files, read_json, write_jsonl
from tests.helpers.layout import PRIVATE
from tokenmill.cli import tokenmill
from tokenmill.engine.core.disk import read_checked
from tokenmill.engine.core.files import encode_checked, key_of
from tokenmill.loaders import TokenDataset

RELEASED = Path(__file__).with_name("version-1")
TEXTS = [json.loads(line)["text"] for line in (RELEASED / "corpus.jsonl").read_text(encoding="utf-8").splitlines()]
TOKEN_BYTES = 2 * sum(map(len, byte_ids(TEXTS)))


@pytest.fixture
def out(tmp_path, monkeypatch):
    """A copy, so that no file's stamp is the recorded one."""
    shutil.copytree(RELEASED, tmp_path, dirs_exist_ok=True, copy_function=shutil.copyfile)
    monkeypatch.chdir(tmp_path)
    return tmp_path / "out"


def run(*arguments, status=0):
    result = CliRunner().invoke(tokenmill, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.stdout


def private_size(out):
    return sum(path.stat().st_size for path in (out / PRIVATE).rglob("*") if path.is_file())


def public_files(out):
    paths = (path.relative_to(out) for path in out.rglob("*") if path.is_file())
    return {path for path in paths if path.parts[0] != PRIVATE}


def test_it_verifies_and_damage_is_found(out):
    assert f"{len(TEXTS)} sampled documents match" in run("verify", out)
    data = out / "train/data_text_document.bin"
    data.write_bytes(b"\0\0" + data.read_bytes()[2:])
    assert data.name in run("verify", out, status=1)


def test_it_is_shown(out):
    assert "validation" in run("show", out)
    row = run("show", out, 0)
    assert "corpus.jsonl, line 1" in row
    assert TEXTS[0].partition("\n")[0] in row


def test_it_is_loaded(out):
    rows = [row["input_ids"].tolist() for split in ("train", "validation") for row in TokenDataset(out, split)]
    assert sorted(rows) == sorted(byte_ids(TEXTS))


@pytest.mark.parametrize("lost", [None, PRIVATE])
def test_the_same_recipe_gives_the_same_data(mill, out, lost):
    if lost:
        shutil.rmtree(out / lost)
    manifest = mill("corpus.jsonl", validation=0.2)
    released = read_json(RELEASED, "out/manifest.json")
    assert data_files(out) == data_files(RELEASED / "out")
    assert (manifest["documents"], manifest["tokens"]) == (released["documents"], released["tokens"])
    run("verify", out)


@pytest.mark.parametrize("change", ["nothing", "recipe", "input"])
def test_a_rebuild_leaves_nothing_old_behind(mill, out, tmp_path, change):
    options = {"format": "arrow", "seq_len": 64} if change == "recipe" else {"validation": 0.2}
    if change == "input":
        write_jsonl(tmp_path / "corpus.jsonl", [f"New. {text}" for text in TEXTS])
    fresh = tmp_path / "new"
    mill("corpus.jsonl", out=fresh, **options)
    mill("corpus.jsonl", **options)
    assert data_files(out) == data_files(fresh)
    assert public_files(out) == public_files(fresh)
    assert private_size(out) < private_size(fresh) + TOKEN_BYTES
    run("verify", out)


def test_clean_frees_its_cache_and_keeps_the_rest(mill, out):
    (out / "notes.txt").write_text("mine")
    files = public_files(out)
    run("clean", out)
    assert private_size(out) < TOKEN_BYTES / 2
    assert public_files(out) == files
    run("verify", out)
    mill("corpus.jsonl", validation=0.2)
    assert data_files(out) == data_files(RELEASED / "out")


def test_its_shared_cache_is_freed_once_no_folder_claims_it_and_the_users_files_stay(mill, out, tmp_path):
    other, cache = shutil.copytree(out, tmp_path / "other"), (out / PRIVATE / "cache").rename(tmp_path / "cache")
    (path,) = (cache / "claims").iterdir()
    claim = read_checked(path, dict)
    path.unlink()
    for folder in (out, other):
        (cache / "claims" / f"{folder.name}.claim").write_text(encode_checked(claim | {"home": f"../{folder.name}"}))
    mine = write_jsonl(cache / "store" / "ab" / ("ab" * 16), ["Mine."])

    def old_files():
        return {path for name in ("store", "records", "inputs") for path in (cache / name).rglob("*") if path.is_file()}

    before = old_files()
    mill("corpus.jsonl", cache_dir=cache)
    assert old_files() == before
    mill("corpus.jsonl", cache_dir=cache, out=other)
    assert old_files() == {mine}


def test_a_commit_that_it_left_unfinished_is_finished(out):
    built, moves = read_checked(out / PRIVATE / "built", dict), {}
    (staging := out / PRIVATE / "staging" / "files").mkdir(parents=True)
    for name in ("train/data_text_document.bin", "manifest.json"):
        status = (out / name).rename(staging / key_of(name)).stat()
        moves[name] = status.st_size, status.st_mtime_ns
    (out / "old.bin").touch()
    journal = {"built": built, "moves": moves, "removals": ["old.bin"], "set_aside": {}}
    (out / PRIVATE / "journal").write_text(encode_checked(journal))
    run("clean", out)
    assert public_files(out) == public_files(RELEASED / "out")
    run("verify", out)
