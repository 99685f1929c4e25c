"""tokenmill deletes and replaces only what it wrote, and says so when it does."""

import ast
import errno
import os
import shutil
import tempfile
from pathlib import Path

import pytest

import tokenmill
from tests.helpers.builds import (
    byte_ids,
    data_files,
    read_json,
    read_megatron,
    run_cli,
    sample_texts,
    stage_counts,
    write_jsonl,
)
from tests.helpers.layout import CACHE, PRIVATE, largest_staged_file
from tests.helpers.promises import BIN, TEXTS
from tokenmill import TokenmillError

HELD_OUT = "validation/data_text_document.bin"


def notes(home):
    return " ".join(read_json(home, "run.json")["notes"])


def kept_aside(home):
    return [path.read_bytes() for path in (home / PRIVATE / "set-aside").rglob("*") if path.is_file()]


@pytest.fixture
def other_disk(tmp_path):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        assert Path(folder).stat().st_dev != tmp_path.stat().st_dev
        yield Path(folder)


@pytest.fixture
def cut_commit(monkeypatch):
    """`cut_commit(build)` ends a build once its commit has removed the manifest."""

    def cut(build):
        rename = os.replace

        def cutting(source, target):
            if str(target).endswith((".bin", ".idx")):
                raise ZeroDivisionError
            return rename(source, target)

        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr(os, "replace", cutting)
            patch.setattr(os, "rename", cutting)
            build()

    return cut


class TestCache:
    def test_the_users_files_under_the_cache_dir_stay(self, mill, corpus, out, tmp_path):
        hashed, cache = "0123456789abcdef" * 2, tmp_path / "work"
        names = ["spool/mine/thesis.txt", f"records/{hashed}.json", f"store/01/{hashed}", f"inputs/{hashed}.txt"]
        for path in (cache / name for name in names):
            path.parent.mkdir(parents=True)
            path.write_text("Mine.")
            for each in (path, path.parent):
                os.utime(each, (0, 0))
        mill([corpus, cache / names[-1]], cache_dir=cache)
        run_cli("clean", out)
        assert [(cache / name).read_text() for name in names] == ["Mine."] * len(names)

    def test_a_folder_of_the_caches_name_is_not_taken_over(self, mill, corpus, tmp_path):
        mine = write_jsonl(tmp_path / "work" / CACHE / "mine.jsonl", ["Mine."])
        with pytest.raises(TokenmillError, match="not marked as tokenmill's cache"):
            mill(corpus, cache_dir=tmp_path / "work")
        assert mine.exists()

    def test_the_users_data_beside_the_cache_is_read(self, mill, corpus, out):
        write_jsonl(corpus.parent / "work" / "more.jsonl", ["More."])
        for _ in range(2):
            mill(corpus.parent, cache_dir=corpus.parent / "work")
            assert read_megatron(out) == byte_ids([*TEXTS, "More."])

    @pytest.mark.parametrize("shared", [False, True])
    def test_trials_leave_an_unfinished_build_its_tokens(self, mill, corpus, out, tmp_path, shared):
        options = {"shard_size": "20kB", "cache_dir": tmp_path / "cache" if shared else None}
        with pytest.raises(TokenmillError, match="--token-budget"):
            mill(corpus, token_budget="1T", **options)
        for limit in range(1, 7):
            mill(corpus, limit=limit, **options)
        mill(corpus, **options)
        assert stage_counts(out, "tokenize")[0] == 0

    def test_only_its_owner_deletes_in_the_cache(self):
        root = Path(tokenmill.__file__).parent
        # These delete their own drafts, locks and notes, or what the output folder holds.
        elsewhere = {"files", "lease", "lock", "destination", "folder", "staging", "merge", "hub"}
        deleting = {
            path.stem
            for folder in ("engine", "tasks", "flows")
            for path in (root / folder).rglob("*.py")
            for node in ast.walk(ast.parse(path.read_text()))
            if isinstance(node, ast.Attribute) and node.attr in ("unlink", "rmtree", "rmdir")
        }
        assert deleting - elsewhere == {"owner"}


class TestManifestDir:
    @pytest.mark.parametrize("new", ["v2", ".", "v1/inner"])
    @pytest.mark.parametrize("record", ["kept", "lost"])
    def test_a_new_out_leaves_the_earlier_data_alone(self, mill, corpus, tmp_path, new, record):
        home = tmp_path / "m"
        mill(corpus, out=tmp_path / "v1", manifest_dir=home)
        before = data_files(home)
        if record == "lost":
            shutil.rmtree(home / PRIVATE)
        with pytest.raises(TokenmillError, match="Choose another --manifest-dir"):
            mill(corpus, out=tmp_path / new, manifest_dir=home)
        assert data_files(home) == before

    def test_once_the_earlier_data_is_gone_a_new_out_is_written(self, mill, corpus, tmp_path):
        mill(corpus, out=tmp_path / "v1", manifest_dir=tmp_path / "m")
        shutil.rmtree(tmp_path / "v1")
        mill(corpus, out=tmp_path / "v2", manifest_dir=tmp_path / "m")
        assert read_megatron(tmp_path / "v2") == byte_ids(TEXTS)

    @pytest.mark.parametrize("apart", ["manifest", "split"])
    def test_across_file_systems_a_readers_file_never_changes(self, mill, corpus, out, other_disk, apart):
        home = other_disk / "m" if apart == "manifest" else out
        if apart == "split":
            out.mkdir()
            (out / "train").symlink_to(other_disk)
        mill(corpus, manifest_dir=home)
        with (out / BIN).open("rb") as reader:
            before = (out / BIN).read_bytes()
            manifest = mill(write_jsonl(corpus, TEXTS[:20]), manifest_dir=home)
            assert reader.read() == before
        assert read_json(home, "manifest.json") == manifest
        assert read_megatron(out) == byte_ids(TEXTS[:20])
        assert len(list((out / "train").iterdir())) == 2
        assert apart == "split" or [path.name for path in out.iterdir()] == ["train"]

    def test_coarse_times_on_the_other_disk_do_not_cost_the_manifest(self, mill, corpus, other_disk, monkeypatch):
        def coarse(path, *_, **__):
            utime(path, (1_700_000_000, 1_700_000_000))

        utime = os.utime
        monkeypatch.setattr(os, "utime", coarse)
        assert mill(corpus, manifest_dir=other_disk) == read_json(other_disk, "manifest.json")

    def test_a_full_disk_in_the_commit_is_an_error_and_is_mended(self, mill, corpus, out, other_disk, monkeypatch):
        def full(source, target):
            Path(target).write_bytes(b"half")
            raise OSError(errno.ENOSPC, "No space left on device")

        mill(corpus, manifest_dir=other_disk)
        with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
            patch.setattr(shutil, "copyfile", full)
            mill(corpus, manifest_dir=other_disk, validation=0.5)
        assert not (other_disk / "manifest.json").exists()
        mill(corpus, manifest_dir=other_disk, validation=0.5)
        assert stage_counts(other_disk, "write")[0] == 0
        run_cli("verify", other_disk)


class TestTheUsersReplacement:
    def test_stays_when_the_build_has_no_such_file_any_more(self, mill, corpus, out):
        mill(corpus, validation=0.2)
        (out / HELD_OUT).write_bytes(b"mine")
        mill(corpus)
        assert [path.read_bytes() for path in (out / "validation").iterdir()] == [b"mine"]
        assert HELD_OUT in notes(out)
        with pytest.raises(TokenmillError, match="in the way"):
            mill(corpus, validation=0.2)

    @pytest.mark.parametrize("name", [HELD_OUT, "manifest.json", "report.html", "rejects.jsonl"])
    @pytest.mark.parametrize("same_size", [False, True])
    def test_is_set_aside_when_the_build_needs_its_place(self, mill, corpus, out, name, same_size):
        manifest = mill(corpus, validation=0.2)
        good, mine = data_files(out), b"x" * ((same_size and (out / name).stat().st_size) or 3)
        (out / name).write_bytes(mine)
        assert mill(corpus, validation=0.2) == manifest
        assert (data_files(out), kept_aside(out)) == (good, [mine])
        assert "set-aside" in notes(out)
        run_cli("clean", out)
        assert kept_aside(out) == [mine]

    @pytest.mark.parametrize("name", ["manifest.json", "report.html"])
    def test_may_be_an_edit_of_a_file_that_no_manifest_lists(self, mill, corpus, out, name):
        mill(corpus)
        (out / name).write_bytes(edited := (out / name).read_bytes().replace(b"megatron", b"my notes"))
        mill(corpus)
        assert kept_aside(out) == [edited]

    def test_of_the_run_file_survives_a_build_with_nothing_to_do(self, mill, corpus, out):
        mill(corpus)
        (out / "run.json").write_text("mine")
        mill(corpus)
        assert (out / "run.json").read_text() == "mine"

    def test_survives_a_commit_that_was_cut_short(self, mill, corpus, out, cut_commit):
        mill(corpus)
        cut_commit(lambda: mill(corpus, validation=0.5))
        (out / BIN).write_bytes(b"mine")
        mill(corpus, validation=0.5)
        assert kept_aside(out) == [b"mine"]
        run_cli("verify", out)

    def test_a_copied_folder_is_still_ours(self, mill, corpus, out, tmp_path):
        mill(corpus, validation=0.2)
        copy = shutil.copytree(out, tmp_path / "copy")
        mill(corpus, out=copy)
        assert not (copy / "validation").exists()
        assert not kept_aside(copy)


def test_the_summary_says_what_a_build_replaced(mill, corpus, out, tmp_path):
    mill(corpus)
    assert "replaces" not in notes(out)
    mill(write_jsonl(tmp_path / "other.jsonl", sample_texts(9, seed=1)), format="arrow")
    for fact in ("300 documents", str(corpus), "as megatron", f"{BIN}, ", "removed"):
        assert fact in notes(out)


def test_a_commit_that_loses_a_staged_file_fails(mill, corpus, out, monkeypatch):
    unlink = os.unlink

    def lose_the_data(path, **options):
        if path == out / "manifest.json":
            unlink(largest_staged_file(out))
        unlink(path, **options)

    with monkeypatch.context() as patch, pytest.raises(TokenmillError, match="vanished during the commit"):
        patch.setattr(os, "unlink", lose_the_data)
        mill(corpus)
    assert not (out / "manifest.json").exists()
    mill(corpus)
    assert read_megatron(out) == byte_ids(TEXTS)
