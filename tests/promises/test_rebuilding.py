"""The promises about building again: resumed, never stale or wasteful, whole, and in bounded memory."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.helpers.builds import (
    byte_ids,
    data_files,
    read_json,
    read_megatron,
    stage_counts,
    write_jsonl,
)
from tests.helpers.layout import PRIVATE, cache_of, largest_staged_file, store_entries
from tests.helpers.promises import BIN, DAMAGE, TEXTS, flip_a_bit, snapshot
from tokenmill import TokenmillError
from tokenmill.engine import filters
from tokenmill.engine.core.errors import TransientError
from tokenmill.engine.output import commit, write
from tokenmill.engine.storage.destination import LocalFolder


@pytest.mark.prefect
class TestResumes:
    def test_one_failed_shard_stops_no_other(self, mill, corpus, out, monkeypatch):
        read, attempts = filters.read, []

        def failing(shard):
            attempts.append(shard.label)
            if len(attempts) == 2:
                raise TokenmillError("planted")
            return read(shard)

        monkeypatch.setattr(filters, "read", failing)
        with pytest.raises(TokenmillError, match="planted"):
            mill(corpus, shard_size="10kB")
        assert len(attempts) == len(set(attempts)) > 10, "a lasting fault is not retried"
        shards = len(attempts)
        mill(corpus, shard_size="10kB")
        assert stage_counts(out, "tokenize") == (1, shards - 1)
        assert read_megatron(out) == byte_ids(TEXTS)

    def test_a_passing_fault_is_retried(self, mill, corpus, out, monkeypatch):
        read, faults = filters.read, [TransientError("planted")]

        def flaky(shard):
            if faults:
                raise faults.pop()
            return read(shard)

        monkeypatch.setattr(filters, "read", flaky)
        mill(corpus)
        assert not faults
        assert read_megatron(out) == byte_ids(TEXTS)

    @pytest.mark.parametrize("damage", [None, *DAMAGE])
    def test_written_parts_are_kept_if_intact(self, mill, corpus, out, small_windows, monkeypatch, damage):
        with monkeypatch.context() as patch:
            patch.setattr(commit, "commit", lambda *_: 1 / 0)
            with pytest.raises(ZeroDivisionError):
                mill(corpus)
        if damage:
            DAMAGE[damage](largest_staged_file(out))
        mill(corpus)
        assert read_megatron(out) == byte_ids(TEXTS)
        computed, cached = stage_counts(out, "write")
        parts = computed + cached
        assert parts > 4
        lost = {
            None: [0],
            "altered": [1],
            "shortened": range(parts // 2, parts),
            "emptied": [parts],
            "deleted": [parts],
        }
        assert computed in lost[damage]


@pytest.mark.prefect
class TestNeverStaleNeverWasteful:
    def test_an_unchanged_build_rewrites_nothing(self, mill, corpus, out):
        first = mill(corpus, shard_size="50kB")
        shards, before = stage_counts(out, "tokenize")[0], snapshot(out)
        assert mill(corpus, shard_size="50kB") == first
        assert stage_counts(out, "tokenize") == (0, shards)
        assert stage_counts(out, "write") == (0, 1)
        assert not any(stage["computed"] for stage in read_json(out, "run.json")["stages"].values())
        assert {path.name for path, state in snapshot(out).items() if before[path] != state} == {"run.json"}

    def test_touched_or_copied_input_is_not_tokenized_again(self, mill, corpus, tmp_path, out):
        mill(corpus)
        before = snapshot(out)[out / BIN]
        corpus.touch()
        for path in (corpus, shutil.copy(corpus, tmp_path / "other.jsonl")):
            mill(path)
            assert stage_counts(out, "tokenize") == (0, 1)
            assert snapshot(out)[out / BIN] == before

    def test_an_edit_that_keeps_size_and_mtime_is_noticed(self, mill, corpus, out):
        mill(corpus)
        status = corpus.stat()
        corpus.write_bytes(corpus.read_bytes().replace(b"Document", b"Dokument", 1))
        os.utime(corpus, ns=(status.st_atime_ns, status.st_mtime_ns))
        mill(corpus)
        assert read_megatron(out)[0] == byte_ids([TEXTS[0].replace("Document", "Dokument", 1)])[0]

    def test_one_new_file_tokenizes_one_file(self, mill, corpus, out):
        write_jsonl(corpus.with_name("z.jsonl"), ["last"])
        mill(corpus.parent)
        write_jsonl(corpus.with_name("a.jsonl"), ["first"])
        mill(corpus.parent)
        assert stage_counts(out, "tokenize") == (1, 2)
        assert read_megatron(out) == byte_ids(["first", *TEXTS, "last"])

    def test_a_published_file_that_is_still_changing_postpones_the_build(self, mill, corpus, out):
        os.utime(write_jsonl(corpus.with_name("old.jsonl"), ["old"]), (0, 0))
        first = mill(corpus.parent)
        write_jsonl(corpus, TEXTS[:3])
        assert mill(corpus.parent, settle="5m") == first
        assert read_megatron(out) == byte_ids([*TEXTS, "old"])
        assert corpus.name in read_json(out, "run.json")["notes"][0]

    def test_new_splits_and_files_tokenize_nothing(self, mill, corpus, out):
        mill(corpus)
        mill(corpus, validation=0.1, seed=3, files=2, min_tokens=100)
        assert stage_counts(out, "tokenize") == (0, 1)

    def test_builds_share_a_cache(self, mill, corpus, tmp_path, monkeypatch):
        monkeypatch.setenv("TOKENMILL_CACHE", str(tmp_path / "cache"))
        mill(corpus, out=tmp_path / "a")
        mill(corpus, out=tmp_path / "b")
        assert stage_counts(tmp_path / "b", "tokenize") == (0, 1)
        assert data_files(tmp_path / "a") == data_files(tmp_path / "b")

    def test_a_moved_folder_stays_built(self, mill, corpus, out, tmp_path):
        mill(corpus)
        mill(corpus, out=(moved := out.rename(tmp_path / "moved")))
        assert stage_counts(moved, "tokenize")[0] == stage_counts(moved, "write")[0] == 0

    def test_a_moved_folder_is_rebuilt_from_its_download_and_its_store(self, mill, corpus, out, tmp_path, web):
        web.files["/a.jsonl"] = corpus.read_bytes()
        mill(f"{web.url}/a.jsonl")
        moved, web.sent = out.rename(tmp_path / "moved"), 0
        mill(f"{web.url}/a.jsonl", out=moved, min_tokens=2)
        assert stage_counts(moved, "tokenize") == (0, 1)
        mill(f"{web.url}/a.jsonl", out=moved, eos=False)
        assert read_megatron(moved) == [list(text.encode()) for text in TEXTS]
        assert web.sent < 100

    @pytest.mark.parametrize("damage", DAMAGE)
    @pytest.mark.parametrize("name", [BIN, "manifest.json", f"{PRIVATE}/built"])
    def test_damaged_output_is_rebuilt_from_the_store(self, mill, corpus, out, damage, name):
        manifest = mill(corpus, validation=0.2)
        good, other = data_files(out), snapshot(out)[out / "validation/data_text_document.bin"]
        DAMAGE[damage](out / name)
        assert mill(corpus, validation=0.2) == manifest == read_json(out, "manifest.json")
        assert data_files(out) == good
        assert stage_counts(out, "tokenize") == (0, 1)
        assert name.endswith("built") or snapshot(out)[out / "validation/data_text_document.bin"] == other

    @pytest.mark.parametrize("damage", DAMAGE)
    def test_only_a_damaged_entry_is_tokenized_again(self, mill, corpus, out, damage):
        mill(corpus, shard_size="50kB")
        shards = stage_counts(out, "tokenize")[0]
        DAMAGE[damage](store_entries(out)[1])
        (out / BIN).unlink()
        mill(corpus, shard_size="50kB")
        assert stage_counts(out, "tokenize") == (1, shards - 1)
        assert read_megatron(out) == byte_ids(TEXTS)

    def test_rot_that_no_stamp_shows_is_caught_on_reading(self, mill, corpus, out, monkeypatch):
        write_rows, rotted = write.write_rows.work, []

        def rot_first(*arguments):
            if not rotted:
                rotted.append(flip_a_bit(store_entries(out)[0]))
            return write_rows(*arguments)

        monkeypatch.setattr(write.write_rows, "work", rot_first)
        mill(corpus)
        assert rotted
        assert read_megatron(out) == byte_ids(TEXTS)

    @pytest.mark.parametrize("damage", ["shortened", "altered"])
    def test_damaged_task_records_cost_no_tokenizing(self, mill, corpus, out, damage):
        mill(corpus, shard_size="50kB")
        for record in (cache_of(out) / "records").iterdir():
            DAMAGE[damage](record)
        mill(corpus, shard_size="50kB", seed=1)
        assert stage_counts(out, "tokenize")[0] == 0
        assert read_megatron(out) == byte_ids(TEXTS)


class TestWholeOrNotAtAll:
    def test_a_failed_build_leaves_the_previous_one(self, mill, corpus, out):
        mill(corpus)
        before = snapshot(out)
        corpus.write_text(corpus.read_text() + "{broken\n")
        with pytest.raises(TokenmillError):
            mill(corpus, shard_size="50kB")
        assert snapshot(out) == before

    @pytest.mark.prefect
    @pytest.mark.parametrize("moves", [0, 1, 3])
    def test_the_next_command_finishes_a_commit(self, mill, corpus, out, monkeypatch, moves):
        mill(corpus, validation=0.5)
        move, left = LocalFolder.publish, iter(range(moves))
        with monkeypatch.context() as patch:
            patch.setattr(
                LocalFolder, "publish", lambda *paths: move(*paths) if next(left, None) is not None else 1 / 0
            )
            with pytest.raises(ZeroDivisionError):
                mill(corpus)
        assert not (out / "manifest.json").exists()
        mill(corpus)
        assert read_megatron(out) == byte_ids(TEXTS)
        assert stage_counts(out, "write")[0] == 0
        assert not (out / "validation").exists()

    def test_old_files_go_and_foreign_files_stay(self, mill, corpus, out):
        mill(corpus, files=3, validation=0.2)
        (out / "train/notes.txt").write_text("mine")
        mill(corpus)
        assert sorted(path.name for path in (out / "train").iterdir()) == [
            "data_text_document.bin",
            "data_text_document.idx",
            "notes.txt",
        ]
        assert not (out / "validation").exists()

    @pytest.mark.parametrize("name", [BIN, "manifest.json", "run.json"])
    def test_a_foreign_file_is_never_replaced(self, mill, corpus, out, name):
        (out / name).parent.mkdir(parents=True)
        (out / name).write_text("{}")
        with pytest.raises(TokenmillError, match="did not write"):
            mill(corpus)
        assert (out / name).read_text() == "{}"

    def test_megatrons_indices_are_set_aside_when_the_data_changes(self, mill, corpus, out):
        mill(corpus)
        indices = out / "train/data_text_document/cache"
        indices.mkdir(parents=True)
        (indices / "sample_index.npy").write_text("derived")
        mill(corpus, seed=1)
        assert indices.exists()
        mill(write_jsonl(corpus, TEXTS[1:]))
        assert not indices.exists()
        assert (indices.with_name("cache.stale-1") / "sample_index.npy").read_text() == "derived"
        assert "cache.stale-1" in " ".join(read_json(out, "run.json")["notes"])

    def test_another_name_is_refused(self, mill, corpus):
        mill(corpus)
        with pytest.raises(TokenmillError, match="named 'data'"):
            mill(corpus, name="other")

    def test_a_busy_folder_is_refused(self, mill, corpus, out):
        from tokenmill import Recipe
        from tokenmill.engine.recipe.job import Folders
        from tokenmill.engine.storage.lock import hold_folder

        folders = Folders.of(Recipe(sources=corpus, tokenizer="bytes", out=out))
        with hold_folder(folders), pytest.raises(TokenmillError, match="busy"):
            mill(corpus)


class TestImports:
    def test_help_and_the_engine_import_nothing_heavy(self):
        program = (
            "import sys, tokenmill.cli as cli, tokenmill.engine.encode.shard, tokenmill.engine.output.write\n"
            "cli.tokenmill(['--help'], standalone_mode=False)\n"
            "cli.tokenmill(['build', '--help'], standalone_mode=False)\n"
            "heavy = {'prefect', 'torch', 'tensorflow', 'transformers', 'datasets', 'pandas', 'numba', 'nltk'}\n"
            "sys.exit(' '.join(heavy & set(sys.modules)) or None)"
        )
        result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=False)
        assert (result.returncode, result.stderr) == (0, "")
