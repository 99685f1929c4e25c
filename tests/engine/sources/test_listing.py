"""Which files a source means, and in which order."""

import os
import time

import pandas as pd
import pytest

from tests.helpers.builds import write_jsonl
from tests.helpers.source_files import job_for, parquet, put, rows_of
from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.sharding.groups import uncut_shards
from tokenmill.engine.sources.listing.source import check_sources, list_source, splits_of, without_own_output
from tokenmill.train import placed


def tree(folder, *names):
    """Files that each hold their own name."""
    for name in names:
        if name.endswith(".parquet"):
            put(folder / name, parquet(rows_of([name])))
        elif name.endswith((".jsonl", ".json")):
            write_jsonl(folder / name, [name])
        else:
            put(folder / name, name)
    return folder


def test_a_folder_gives_its_data_in_order_and_says_what_it_passed_over(tmp_path, read):
    data = ["B.jsonl", "a/x.jsonl", "a-1.parquet", "b/x.jsonl", "c.txt"]
    other = ["._a.jsonl", ".ipynb_checkpoints/a.jsonl", "README.txt", "load.py", "dataset_info.json"]
    result = read(tree(tmp_path / "in", *reversed(data), *other))
    assert result.texts == data
    assert all(name.partition("/")[0] in result.notes[0] for name in other)
    assert read([tmp_path / "in" / name for name in other[:3]]).texts == other[:3]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("*.jsonl", ["a.jsonl"]),
        ("**/*.jsonl", ["a.jsonl", "sub/b.jsonl", "sub/deep/c.jsonl"]),
        ("s*", ["sub/b.jsonl", "sub/deep/c.jsonl"]),
        ("**/*.py", ["sub/test/test_x.py", "x.py"]),
        ("*.txt", ["notes.txt"]),
        (".*.jsonl", [".hidden.jsonl"]),
        ("odd[1].md", ["odd[1].md"]),
    ],
)
def test_globs(pattern, expected, tmp_path, read):
    names = ["a.jsonl", ".hidden.jsonl", "sub/b.jsonl", "sub/deep/c.jsonl", "sub/test/test_x.py", "x.py", "odd[1].md"]
    assert read(f"{tree(tmp_path / 'in', *names, 'notes.txt', 'README.txt')}/{pattern}").texts == expected


@pytest.mark.parametrize("pattern", ["[v1]/*/*.jsonl", "[v1]/**/*.jsonl", "*/[v1]/*.jsonl", "[v1]/[v1]/*", "[[]v1]/*"])
def test_a_real_name_in_brackets_is_no_pattern(pattern, tmp_path, read):
    tree(tmp_path / "in", "[v1]/[v1]/a.jsonl", "v/v/b.jsonl", "1/1/c.jsonl")
    assert read(f"{tmp_path}/in/{pattern}").texts == ["[v1]/[v1]/a.jsonl"]
    assert read(f"{tmp_path}/in/[1v]/*").texts == ["1/1/c.jsonl", "v/v/b.jsonl"]


def test_a_final_slash_asks_for_folders(tmp_path, read):
    assert read(f"{tree(tmp_path / 'in', 'a.jsonl', 'b/c.jsonl')}/*/").texts == ["b/c.jsonl"]


def test_a_source_that_matches_nothing_fails_among_good_ones(tmp_path, read):
    good = tree(tmp_path / "in", "a.jsonl")
    for bad in [f"{good}/*.parquet", f"{good}/b.jsonl", f"{tmp_path}/no/*", str(tree(tmp_path / "code", "a.py"))]:
        with pytest.raises(TokenmillError) as refusal:
            read([good, bad])
        assert str(refusal.value).startswith(bad)


def test_the_quick_check(tmp_path):
    path = put(tmp_path / "a.txt", "12345")
    assert check_sources(job_for(tmp_path / "out", [path, tmp_path, "https://127.0.0.1/a"])) == 5
    with pytest.raises(
        TokenmillError, match=r"no such file.*hf://datasets/Salesforce/wikitext --config wikitext-2-raw-v1"
    ):
        check_sources(job_for(tmp_path / "out", "wikitext-2"))


def test_links_are_followed_once_and_a_broken_one_fails(tmp_path, read):
    folder = tree(tmp_path / "in", "a.jsonl")
    (folder / "loop").symlink_to(folder)
    (folder / "more").symlink_to(tree(tmp_path / "elsewhere", "b.jsonl"))
    assert read(folder).texts == ["a.jsonl", "b.jsonl"]
    (folder / "c.jsonl").symlink_to(tmp_path / "gone")
    with pytest.raises(TokenmillError, match=r"c\.jsonl cannot be opened"):
        read(folder)


def test_a_pipe_is_refused_and_an_undecodable_name_is_read(tmp_path, read):
    os.mkfifo(tmp_path / "pipe.jsonl")
    with pytest.raises(TokenmillError, match="is a pipe"):
        read(tmp_path / "pipe.jsonl")
    put(tmp_path / "in" / os.fsdecode(b"caf\xe9.txt"), "text")
    assert read(tmp_path / "in").origins == [("caf\\xe9.txt", 1)]


@pytest.mark.parametrize(
    "names",
    [
        ["train.parquet", "validation.parquet", "test.parquet"],
        ["corpus.jsonl", "dev.jsonl", "test-00000-of-00001.jsonl"],
        ["c4-train.00000.json", "c4-validation.00000.json", "more_test.jsonl"],
        ["corpus.jsonl", "corpus_valid.jsonl", "corpus_test.jsonl"],
        ["corpus.txt", "valid-corpus.txt", "corpus.test.txt"],
        ["train/a.txt", "val/a.txt", "test/a.txt"],
        ["wiki.train.txt", "wiki.valid.txt", "wiki.test.txt"],
    ],
)
def test_held_out_files_never_reach_training_unasked(names, tmp_path, read):
    folder = tree(tmp_path / "in", *names)
    for source in (folder, f"{folder}/*"):
        result = read(source)
        assert result.texts == names[:1]
        assert names[2] in result.notes[0]
    kept = read(folder, keep_splits=True)
    assert dict(zip(kept.texts, kept.splits, strict=True)) == dict(
        zip(names, ["train", "validation", "test"], strict=True)
    )
    assert read(folder, split="test").texts == read(folder / names[2]).texts == names[2:]
    assert sorted(read(folder, split="all").texts) == sorted(names)
    assert set(splits_of(job_for(tmp_path / "out", folder), 0)) == {"train", "validation", "test"}


def test_the_word_test_in_a_title_holds_nothing_out(tmp_path, read):
    names = ["a blood test.txt", "a blood.txt", "contest.txt", "dog training.txt", "test cricket.txt"]
    assert read(tree(tmp_path / "in", *names)).texts == names


def test_a_missing_split_lists_the_others(tmp_path, read):
    with pytest.raises(TokenmillError, match=r"no split 'dev2'.*test, train"):
        read(tree(tmp_path / "in", "train.jsonl", "test.jsonl"), split="dev2")


def test_fresh_files_are_left_to_settle(tmp_path, read):
    folder = tree(tmp_path / "in", "new.jsonl", "old.jsonl")
    with pytest.raises(TokenmillError, match=r"Every file.*new\.jsonl.*--settle"):
        read(folder, settle="5m")
    os.utime(folder / "old.jsonl", (0, time.time() - 301))
    result = read(folder, settle="5m")
    assert (result.texts, "new.jsonl" in result.notes[0]) == (["old.jsonl"], True)
    assert len(read(folder).texts) == 2


def test_many_small_files_are_grouped_and_a_new_one_changes_one_group(tmp_path, read):
    names = [f"{number:04d}.txt" for number in range(1500)]
    before = read(tree(tmp_path / "in", *names))
    assert before.origins == [(name, 1) for name in names]
    assert 5 < len(before.keys) < 25
    assert 1 <= len(set(read(tree(tmp_path / "in", "0700b.txt")).keys) - set(before.keys)) <= 2


def test_few_files_are_not_grouped(tmp_path):
    job = job_for(tmp_path / "out", tree(tmp_path / "in", *(f"{number}.txt" for number in range(50))))
    assert len(list(uncut_shards(job, 0, list_source(job, 0)))) == 50


def test_content_keys_follow_content_and_survive_appending(tmp_path, read):
    texts = [f"text {number}" for number in range(300)]
    first = read(write_jsonl(tmp_path / "a.jsonl", texts), shard_size=500).keys
    assert read(write_jsonl(tmp_path / "copy.jsonl", texts), shard_size=500).keys == first
    assert read(write_jsonl(tmp_path / "a.jsonl", texts * 2), shard_size=500).keys[: len(first) - 1] == first[:-1]
    edited = read(write_jsonl(tmp_path / "a.jsonl", ["TEXT 0", *texts[1:]]), shard_size=500).keys
    assert (edited[0] != first[0], edited[1:]) == (True, first[1:])
    assert not set(read(tmp_path / "copy.jsonl", shard_size=500, min_chars=7).keys) & set(first)


def test_save_to_disk_folders(tmp_path, read):
    import datasets

    texts = [f"text {number}" for number in range(9)]
    both = datasets.DatasetDict({"train": datasets.Dataset.from_dict({"text": texts})})
    both["spare"] = both["train"].select([0])
    both.save_to_disk(tmp_path / "saved", num_shards={"train": 3})
    datasets.load_from_disk(tmp_path / "saved")["train"].map(lambda row: {"text": "mapped"})
    assert list((tmp_path / "saved" / "train").glob("cache-*.arrow"))
    assert read(tmp_path / "saved").texts == read(tmp_path / "saved" / "train").texts == texts
    assert read(tmp_path / "saved", split="spare").texts == texts[:1]
    next((tmp_path / "saved" / "train").glob("data-00001*")).unlink()
    with pytest.raises(TokenmillError, match="lists data-00001"):
        read(tmp_path / "saved")


def test_data_in_memory(read):
    import datasets

    frame = pd.DataFrame({"Text": ["a", None, 7, "NA", float("nan")], "other": [object()] * 5}, index=list("vwxyz"))
    result = read([frame])
    assert (result.texts, result.rejects[0][0]) == (["a", None, "NA", None], "DataFrame, line 3")
    dataset = datasets.Dataset.from_dict({"text": list("abcd")}).select([3, 1]).with_format("numpy")
    assert read(dataset).texts == read(datasets.DatasetDict(train=dataset, test=dataset)).texts == ["d", "b"]
    with pytest.raises(TokenmillError, match=r"no field 'body'.*'Text', 'other'"):
        read(frame, field="body")


def test_content_keys_leave_out_what_a_file_ignores(tmp_path, read):
    tree(tmp_path, "a.jsonl", "a.parquet", "a.de", "a.en")
    ignored = {"text_unit": "line", "quoting": "none", "column_names": ["text"]}
    assert read(tmp_path / "a.jsonl", **ignored).keys == read(tmp_path / "a.jsonl").keys
    assert read(tmp_path / "a.parquet", encoding="cp1252", **ignored).keys == read(tmp_path / "a.parquet").keys
    assert read(tmp_path / "a.de", text_unit="line").keys != read(tmp_path / "a.de", text_unit="block").keys
    before = read(tmp_path / "a.de", target=tmp_path / "a.en", format="arrow").keys
    assert read(tmp_path / "a.de", target=(tmp_path / "a.en").rename(tmp_path / "b.en"), format="arrow").keys == before


def test_data_in_memory_has_no_encoding(read):
    assert read([pd.DataFrame({"text": ["café"]})], encoding="cp1252").texts == ["café"]


def test_settling_never_removes_what_is_published(mill, tmp_path):
    out = tmp_path / "out"
    folder = tree(tmp_path / "in", "a.jsonl", "b.jsonl")
    mill(folder)
    tree(folder, "c.jsonl")
    put(folder / "a.jsonl", '{"text": "written an')
    os.utime(folder / "b.jsonl", (0, 0))
    listing = list_source(job_for(out, folder, settle="5m"), 0)
    assert (listing.unsettled, "a.jsonl" in listing.notes[0]) == (True, True)
    assert list_source(job_for(out, folder / "c.jsonl", settle="5m"), 0).unsettled
    os.utime(folder / "a.jsonl", (0, 0))
    listing = list_source(job_for(out, folder, settle="5m"), 0)
    assert (listing.unsettled, len(listing.files)) == (False, 2)


def test_only_what_a_build_wrote_is_left_out(mill, tmp_path):
    out = tmp_path / "out"
    tree(tmp_path, "a.jsonl")
    written = mill(tmp_path / "a.jsonl")["files"][0]["path"]
    put((out / written).with_suffix("") / "cache" / "description.txt", "Megatron's")
    rerun = job_for(out, [tmp_path / "a.jsonl", out]).recipe
    assert without_own_output(rerun).sources == rerun.sources[:1]
    tree(out, "mine.jsonl")
    assert without_own_output(rerun) == rerun
    for folder in (out, tmp_path / "other"):
        names = [file.name for file in list_source(job_for(folder, tmp_path), 0).files]
        assert names == [f"{tmp_path}/a.jsonl", f"{out}/mine.jsonl"]


def test_one_document_of_a_large_text_file_is_noted(tmp_path, read):
    path = put(tmp_path / "train.de", "Ein Satz.\n" * 30_000)
    assert "--text-unit line" in read(path).notes[0]
    assert read(path, text_unit="file").notes == read(put(path, "Ein Satz.\n")).notes == []


def test_training_a_tokenizer_alone_reads_text_by_line(tmp_path):
    for given, expected in [(None, "line"), ("block", "block")]:
        recipe = job_for(tmp_path, "train.de", tokenizer=None, vocab_size=500, text_unit=given).recipe
        assert placed(recipe)[0].text_unit == expected


def test_a_folder_that_grows_to_many_files_keeps_its_shards(tmp_path, read):
    before = read(tree(tmp_path / "in", *(f"a{number}.txt" for number in range(199))))
    after = read(tree(tmp_path / "in", *(f"b{number}.txt" for number in range(100))))
    assert (after.keys[:199], len(after.texts)) == (before.keys, 299)
    assert len(after.keys) < 205
