"""What the summary prints for the trainer works, and gives it the training data: all of that, and no more."""

import argparse
import pickle
import shlex
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import yaml

from tests.helpers.builds import GPT2, byte_ids, read_json, sample_texts, write_jsonl
from tests.helpers.reference_tokenizers import resolve
from tokenmill import Recipe
from tokenmill.engine.recipe.job import Folders, Job
from tokenmill.engine.storage.manifest import read_manifest

TEXTS = sample_texts(40)


@pytest.fixture
def usage(mill, tmp_path):
    def run(records=TEXTS, **options):
        mill(write_jsonl(tmp_path / "a.jsonl", records), **options)
        return read_json(tmp_path, "out/run.json")["usage"]

    return run


@pytest.fixture
def usage_in_bucket(mill, tmp_path):
    """Builds locally, and describes the result as if that folder stood in for a bucket."""
    from tokenmill.engine.inspect.report.trainer import usage

    def run(url, *corpora, **options):
        sources = [write_jsonl(tmp_path / f"{number}.jsonl", texts) for number, texts in enumerate(corpora or [TEXTS])]
        options = {"tokenizer": "bytes", "out": tmp_path / "out", **options}
        mill(sources, **options)
        manifest, recipe = read_manifest(tmp_path / "out"), Recipe(sources=sources, **options)
        job = Job(recipe, replace(Folders.of(recipe), remote_out=url))
        return usage(replace(job, tokenizers=resolve(job)), manifest)

    return run


def megatron_arguments(line):
    """With the defaults that Megatron-LM's training script gives them."""
    parser = argparse.ArgumentParser()
    for flag in ("--data-path", "--train-data-path", "--valid-data-path", "--test-data-path"):
        parser.add_argument(flag, nargs="*")
    for flag in ("--split", "--object-storage-cache-path", "--data-cache-path", "--per-split-data-args-path"):
        parser.add_argument(flag)
    parser.add_argument("--eval-iters", type=int, default=100)
    parser.add_argument("--no-mmap-bin-files", action="store_false", dest="mmap")
    arguments = parser.parse_args(shlex.split(line, comments=True))
    if arguments.data_path and not arguments.split:
        arguments.split = "969, 30, 1"
    return arguments


def test_megatron_holds_out_nothing_more(usage):
    from megatron.core.datasets.blended_megatron_dataset_config import (
        convert_split_vector_to_split_matrix,
        parse_and_normalize_split,
    )

    alone = megatron_arguments(usage(files=2))
    assert convert_split_vector_to_split_matrix(parse_and_normalize_split(alone.split)) == [(0, 1), None, None]
    assert len(alone.data_path) == 2 and alone.eval_iters == 0
    apart = megatron_arguments(usage(validation=0.3))
    assert apart.valid_data_path and apart.eval_iters and apart.split is None  # Megatron refuses both.
    assert megatron_arguments(usage(separate_sources=True)).eval_iters == 0


def test_megatron_gets_one_field_at_a_time(usage):
    lines = usage([{"de": text, "en": text.upper()} for text in TEXTS], field="de", target="en", files=2).splitlines()
    for line, side in zip(lines, ("source", "target"), strict=True):
        names = [Path(prefix).name for prefix in megatron_arguments(line).data_path]
        assert names == [f"data_{number:05d}_{side}_document" for number in range(2)]


def test_megatron_on_s3_has_caches_that_follow_the_data(usage_in_bucket):
    first, second = (megatron_arguments(usage_in_bucket("s3://b/out", texts)) for texts in (TEXTS, TEXTS[1:]))
    assert first.data_path == ["s3://b/out/train/data_text_document"] and not first.mmap
    assert first.object_storage_cache_path != second.object_storage_cache_path
    assert first.data_cache_path != second.data_cache_path


def test_a_blend_in_a_bucket_is_spelled_out(usage_in_bucket):
    line = usage_in_bucket("s3://b/out", TEXTS[:20], TEXTS[20:], separate_sources=True, weight=[3, 1])
    blend = megatron_arguments(line).data_path
    assert blend[::2] == ["0.75", "0.25"] and all(prefix.startswith("s3://b/out/train/") for prefix in blend[1::2])


@pytest.mark.parametrize(("url", "format"), [("gs://b/out", "megatron"), ("s3://b/out", "nanogpt")])
def test_a_trainer_is_not_given_a_bucket_that_it_cannot_read(usage_in_bucket, url, format):
    advice, line, *_ = usage_in_bucket(url, format=format).splitlines()
    assert f"copy {url}" in advice and "/path/to/copy/train/" in line and "://" not in line


def test_nanotron_is_told_what_it_cannot_look_up_in_a_bucket(usage_in_bucket):
    assert yaml.safe_load(usage_in_bucket("s3://b/out", format="datatrove", tokenizer=GPT2)) == {
        "dataset_folder": "s3://b/out/train",
        "tokenizer_name": GPT2,
        "token_size_in_bytes": 2,
        "vocab_size": 50257,
    }


def test_no_trainer_is_given_a_folder_that_holds_validation_data(usage, tmp_path):
    options = {"flat": True, "validation": 0.3, "file_pattern": "{split}{i}"}
    assert yaml.safe_load(usage(format="datatrove", **options)) is None
    assert shlex.split(usage(format="sentences", **options)) == [str(tmp_path / "out/train0.txt")]


@pytest.mark.parametrize("options", [{}, {"name": "web"}, {"files": 3}, {"flat": True}, {"flat": True, "name": "web"}])
def test_nanogpt_finds_its_three_files(usage, tmp_path, options):
    text = usage(format="nanogpt", validation=0.3, **options)
    (tmp_path / "data").mkdir()
    shell = subprocess.run(["sh", "-ec", f'python() {{ echo "$2"; }}\n{text}'], cwd=tmp_path, capture_output=True)
    folder = tmp_path / "data" / shell.stdout.decode().strip().removeprefix("--dataset=")
    ids = np.concatenate([np.fromfile(folder / name, "<u2") for name in ("train.bin", "val.bin")])
    assert sorted(ids) == sorted(np.concatenate(byte_ids(TEXTS)))
    assert pickle.loads((folder / "meta.pkl").read_bytes()) == {"vocab_size": 259} and "sample.py" in text


def test_nemo_is_told_of_the_languages_in_the_order_of_the_files(mill, tmp_path):
    path = str(write_jsonl(tmp_path / "a.jsonl", [{"text": f"Satz {n}", "en": f"Line {n}"} for n in range(20)]))
    other = str(write_jsonl(tmp_path / "b.jsonl", [{"text": f"Mot {n}", "en": f"Word {n}"} for n in range(20)]))
    mill([{"path": other, "language": "fr"}, {"path": path, "language": "de"}], target="en", format="nemo-tar")
    line, advice = read_json(tmp_path, "out/run.json")["usage"].splitlines()
    settings = dict(word.split("=") for word in shlex.split(line))
    files = settings["model.train_ds.metadata_file"].strip("[]").split(",")
    assert settings["model.multilingual"] == "true" and [Path(file).parent.name for file in files] == ["de", "fr"]
    assert "[de,fr]" in advice


def test_the_summary_names_the_eos(mill, tmp_path):
    from tokenmill.engine.inspect.report.summary import summary_lines

    def summary(**options):
        out, source = tmp_path / "out", write_jsonl(tmp_path / "a.jsonl", TEXTS)
        mill(source, tokenizer="HuggingFaceTB/SmolLM2-135M-Instruct", engine="reference", **options)
        return "\n".join(summary_lines(read_manifest(out), read_json(out, "run.json"), Folders(out, out, out)))

    assert "'<|im_end|>', id 2" in (text := summary()) and "--eos-token '<|endoftext|>'" in text
    assert "'<|endoftext|>', id 0" in (text := summary(eos_token="<|endoftext|>")) and "--eos-token" not in text
