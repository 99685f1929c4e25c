import shutil

import pytest

from tests.helpers.builds import GPT2, data_files, sample_texts, stage_counts, write_jsonl
from tests.helpers.layout import CACHE, PRIVATE
from tokenmill import Recipe
from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.inspect.verify import verify
from tokenmill.engine.output.clean import clean
from tokenmill.engine.recipe.job import Folders
from tokenmill.engine.storage.cache import in_use
from tokenmill.engine.storage.lock import hold_folder

pytestmark = pytest.mark.prefect  # The cache holds task records too.


def files_in(folder):
    return {path: path.stat().st_size for path in folder.rglob("*") if path.is_file()}


def entries(cache):
    return set(files_in(cache / CACHE / "store"))


def test_clean_frees_the_cache_and_leaves_the_output_usable(mill, cli, corpus, out):
    mill(corpus)
    (out / "notes.txt").write_text("mine")
    before, data = files_in(out), data_files(out)
    freed = clean(out).freed
    assert freed == sum(before.values()) - sum(files_in(out).values()) > corpus.stat().st_size
    assert data_files(out) == data
    assert (out / "notes.txt").exists()
    assert verify(out).ok
    assert cli("clean", out).output == "Freed 0 B.\n"
    mill(corpus)
    assert stage_counts(out, "tokenize")[0] == 0


def test_clean_refuses_busy_and_foreign_folders(mill, corpus, out, tmp_path):
    mill(corpus)
    with hold_folder(Folders(out, out, out)), pytest.raises(TokenmillError, match="busy"):
        clean(out)
    with pytest.raises(TokenmillError, match="not one of tokenmill's"):
        clean(tmp_path)
    assert not (tmp_path / PRIVATE).exists()


def test_a_shared_cache_keeps_what_others_use_and_what_is_not_ours(mill, corpus, out, tmp_path):
    cache, other = tmp_path / "cache", tmp_path / "other"
    extra = write_jsonl(tmp_path / "extra.jsonl", sample_texts(50, seed=1))
    mill(corpus, cache_dir=cache, out=other)
    others = entries(cache)
    mill([corpus, extra], cache_dir=cache)
    foreign = write_jsonl(cache / "records" / "mine.jsonl", ["text"])

    cleaned = clean(out.rename(tmp_path / "moved"))
    assert entries(cache) == others
    assert cleaned.freed > extra.stat().st_size
    assert cleaned.kept[cache] > corpus.stat().st_size
    clean(other)
    assert not entries(cache)
    assert foreign.exists()


def test_a_folder_s_own_cache_may_be_lent(mill, corpus, out, tmp_path):
    cache = out / PRIVATE / "cache"
    mill(corpus)
    mill(corpus, cache_dir=cache, out=tmp_path / "other")
    clean(out)
    assert entries(cache)
    clean(tmp_path / "other")
    assert not entries(cache)


def test_running_and_interrupted_builds_keep_their_entries(mill, corpus, out, tmp_path):
    cache, other = tmp_path / "cache", tmp_path / "other"
    mill(corpus, cache_dir=cache)
    stored = entries(cache)
    running = Recipe(sources=corpus, tokenizer="bytes", out=other, cache_dir=cache)
    with in_use(Folders.of(running), running) as pins:
        pins.pin(stored)
        unpinned = write_jsonl(cache / CACHE / "store" / "ab" / "just-written", ["text"])
        clean(out)
        assert unpinned.exists()
    clean(out)
    assert entries(cache) == stored

    clean(other)
    extra = write_jsonl(tmp_path / "extra.jsonl", sample_texts(50, seed=1))
    with pytest.raises(TokenmillError, match="--token-budget"):
        mill(extra, cache_dir=cache, out=other, token_budget="1T")
    clean(out)
    assert not entries(cache) & stored
    mill(extra, cache_dir=cache, out=other)
    assert stage_counts(other, "tokenize")[0] == 0


def test_a_removed_folder_loses_its_pins_in_time(mill, corpus, out, tmp_path, monkeypatch):
    cache = tmp_path / "cache"
    mill(corpus, cache_dir=cache, out=tmp_path / "gone")
    mill(corpus, cache_dir=cache)
    (tmp_path / "gone").rename(tmp_path / "elsewhere")
    clean(out)
    assert entries(cache)
    monkeypatch.setattr("tokenmill.engine.storage.cache.owner.GRACE_SECONDS", 0)
    clean(out)
    assert not entries(cache)


def test_the_cache_stays_the_same_size_over_many_builds(mill, corpus, out):
    cache, counts = out / PRIVATE / "cache", set()
    for night in range(4):
        mill(write_jsonl(corpus, sample_texts(120, seed=night)), shuffle=True, validation=0.1, seed=night)
        counts.add((len(entries(cache)), len(files_in(cache))))
        draft = cache / CACHE / "store" / "ab" / f".{'ab' * 16}.0123abcd.tmp"
        assert not draft.exists()
        draft.parent.mkdir(exist_ok=True)
        draft.touch()
    assert len(counts) == 1


def test_going_back_and_forth_tokenizes_nothing(mill, corpus, out, tmp_path):
    extra = write_jsonl(tmp_path / "extra.jsonl", sample_texts(50, seed=1))
    mill([corpus, extra])
    mill(corpus, format="sentences")
    for sources, options in [
        (corpus, {"format": "arrow", "seq_len": 64}),
        ([corpus, extra], {"shuffle": True}),
        (corpus, {"format": "sentences", "validation": 0.1}),
    ]:
        mill(sources, **options)
        assert stage_counts(out, "tokenize")[0] == 0


def test_a_failed_build_holds_only_its_own_entries(mill, corpus, out, tmp_path, monkeypatch):
    cache, failed = tmp_path / "cache", tmp_path / "failed"
    extra = write_jsonl(tmp_path / "extra.jsonl", sample_texts(50, seed=1))
    with pytest.raises(TokenmillError, match="--token-budget"):
        mill(extra, cache_dir=cache, out=failed, token_budget="1T")
    stored = entries(cache)
    mill(corpus, cache_dir=cache)
    clean(out)
    assert entries(cache) == stored != set()
    shutil.rmtree(failed)
    monkeypatch.setattr("tokenmill.engine.storage.cache.owner.GRACE_SECONDS", 0)
    clean(out)
    assert not entries(cache)


def test_trials_and_other_tokenizers_leave_the_full_build_its_tokens(mill, corpus, out, monkeypatch):
    monkeypatch.setattr("tokenmill.engine.storage.cache.owner.KEPT_BUILDS", 3)
    full_builds = [{}, {"tokenizer": GPT2}, {"split_sentences": True}]
    for options in [*full_builds, {"limit": 5}, {"limit": 6}, {"subsample": 0.5}, {"sample_size": 9}]:
        mill(corpus, **options)
    for options in full_builds:
        mill(corpus, **options)
        assert stage_counts(out, "tokenize")[0] == 0


def test_another_split_leaves_the_first_its_tokens(mill, out, tmp_path):
    for seed, split in enumerate(["train", "test"]):
        write_jsonl(tmp_path / "data" / f"{split}.jsonl", sample_texts(20, seed))
    for split in ["train", "test", "train"]:
        mill(tmp_path / "data", split=split)
    assert stage_counts(out, "tokenize")[0] == 0
