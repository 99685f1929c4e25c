"""A BOS that the tokenizer's config asks for, and that transformers drops."""

import json
import os
import shutil
from pathlib import Path

import pytest
from datasets import load_from_disk

from tests.helpers.builds import read_json, read_megatron, run_cli, write_jsonl
from tests.helpers.reference_tokenizers import auto_tokenizer, job_for, resolve, styled_tokenizer
from tokenmill.engine.inspect.verify import verify

BOS, EOS = 1, 2
TEXT = "One document, of a few words."
TEMPLATE = "{{ bos_token }}{% for message in messages %}{{ message.role }}: {{ message.content }}</s>{% endfor %}"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("asks-for-bos")
    shutil.copy(styled_tokenizer("deepseek"), folder)
    config = {"add_bos_token": True, "bos_token": "<s>", "eos_token": "</s>", "chat_template": TEMPLATE}
    (folder / "tokenizer_config.json").write_text(json.dumps(config | {"tokenizer_class": "PreTrainedTokenizerFast"}))
    return str(folder)


@pytest.mark.parametrize("file", ["", "tokenizer.json"])
def test_documents_begin_with_it(mill, tmp_path, folder, file):
    source, out = write_jsonl(tmp_path / "a.jsonl", [TEXT]), tmp_path / "out"
    bare, name = auto_tokenizer(folder).encode(TEXT), Path(folder, file)
    assert BOS not in bare
    mill(source, tokenizer=name, engine="reference")
    assert read_megatron(out) == [[BOS, *bare, EOS]] and verify(out).ok
    assert "--no-bos" in read_json(out, "run.json")["notes"][0]
    assert resolve(job_for(out / "tokenizer", engine="reference"))[0].prefix == (BOS,)
    for refusal in ({"bos": False}, {"add_special_tokens": False}):
        mill(source, tokenizer=name, engine="reference", **refusal)
        assert read_megatron(out) == [[*bare, EOS]]


def test_a_hub_tokenizer_gets_it_too(prefect_url, tmp_path, folder):
    repository, commit = tmp_path / "hub/models--org--model", "c" * 40
    shutil.copytree(folder, repository / "snapshots" / commit)
    (repository / "snapshots" / commit / "config.json").write_text("{}")
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    offline = os.environ | {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "1"}
    source, out = write_jsonl(tmp_path / "a.jsonl", [TEXT]), tmp_path / "out"
    run_cli("build", source, "--tokenizer", "org/model", "--engine", "reference", "--out", out, env=offline)
    assert read_megatron(out) == [[BOS, *auto_tokenizer(folder).encode(TEXT), EOS]]


def test_a_conversation_has_only_its_templates(mill, tmp_path, folder):
    source = write_jsonl(tmp_path / "a.jsonl", [{"prompt": "Why?", "completion": "So."}])
    manifest = mill(source, tokenizer=folder, engine="reference", chat=True, train_on="all", format="arrow")
    [row] = load_from_disk(tmp_path / "out")["train"]
    assert row["input_ids"] == auto_tokenizer(folder).encode("<s>user: Why?</s>assistant: So.</s>")
    assert manifest["tokenizers"][0]["prefix"] == []
