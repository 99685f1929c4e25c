"""The real Hub clients, against a loopback server. They read their settings at import, so they run in a process."""

import gzip
import os
from contextlib import closing, contextmanager

import pytest

from tests.helpers.builds import byte_ids, read_json, read_megatron, run_cli, sample_texts
from tests.helpers.http_servers import HubHandler, commit_of, serving
from tests.helpers.source_files import job_for, jsonl, parquet, read_all, rows_of
from tokenmill.engine.core.errors import TokenmillError
from tokenmill.runtime.workers.local import LocalWorkers

TEXTS = sample_texts(40)
PLAIN = {
    "README.md": b"A data set.",
    "data/train-00000-of-00002.parquet": parquet(rows_of(TEXTS[:20])),
    "data/train-00001-of-00002.parquet": parquet(rows_of(TEXTS[20:])),
    "data/test-00000-of-00001.parquet": parquet(rows_of(["held out"])),
}
CARD = b"""---
configs:
- config_name: wikitext-2-raw-v1
  data_files: [{split: train, path: two/a*}, {split: validation, path: two/b*}]
- config_name: other
  data_files: [{split: train_sft, path: other/*}]
---
"""
CONFIGS = {
    "README.md": CARD,
    "two/a.json.gz": gzip.compress(jsonl(rows_of(["a"]))),
    "two/b.json.gz": gzip.compress(jsonl(rows_of(["b"]))),
    "other/c.json.gz": gzip.compress(jsonl(rows_of(["c"]))),
}
DATA_SETS = {
    "org/plain": {"main": PLAIN, "old": {"train.txt": b"line one\nline two\n"}},
    "Salesforce/wikitext": {"main": CONFIGS},
    "org/paragraphs": {
        "main": {
            "README.md": b"---\nconfigs:\n- {config_name: default, data_files: a.txt, sample_by: paragraph}\n---\n",
            "a.txt": b"a\nb\n\nc",
        }
    },
    "org/gated": {"main": PLAIN},
    "org/script": {"main": {"README.md": b"", "script.py": b"raise SystemExit"}},
}


def environment(server, home):
    places = {"HF_ENDPOINT": server.url, "HF_HOME": str(home), "HF_HUB_CACHE": str(home / "hub")}
    return places | {"HF_TOKEN": "", "HF_UPDATE_DOWNLOAD_COUNTS": "0"}


@contextmanager
def hub_server():
    with serving(HubHandler) as server:
        server.files |= DATA_SETS
        yield server


def set_environment(variables):
    os.environ.update(variables)


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with hub_server() as server:
        variables = environment(server, tmp_path_factory.mktemp("hf"))
        with closing(LocalWorkers(1)) as process:
            process.run("compute", set_environment, variables)
            yield server, process


@pytest.fixture
def hub(client):
    client[0].requests.clear()
    return client[0]


@pytest.fixture
def read(client, tmp_path):
    def run(name, token="", **options):
        job = job_for(tmp_path / "out", f"hf://datasets/{name}", hub_cache_dir=tmp_path / "hub", **options)
        return client[1].run("compute", lambda: os.environ.update(HF_TOKEN=token) or read_all(job))

    return run


@pytest.mark.parametrize("streaming", [False, True])
def test_splits_revisions_and_paths(streaming, read, tmp_path):
    assert read("org/plain", streaming=streaming).texts == TEXTS
    assert read("org/plain", streaming=streaming, keep_splits=True).splits == ["train"] * 40 + ["test"]
    assert read("org/plain", streaming=streaming, revision="old").texts == ["line one", "line two"]
    assert read("org/plain@old/train.txt", streaming=streaming).texts == ["line one", "line two"]
    assert read("org/plain/data/*1-of-*2.parquet", streaming=streaming).texts == TEXTS[20:]
    assert bool(list(tmp_path.rglob("*.parquet"))) != streaming


def test_configs_and_old_names(read):
    result = read("wikitext-2")
    assert (result.texts, "is now Salesforce/wikitext" in result.notes[0]) == (["a"], True)
    assert read("Salesforce/wikitext", config="other", split="train_sft").texts == ["c"]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("Salesforce/wikitext", {}, "several configs.*--config.*'other'"),
        ("Salesforce/wikitext", {"config": "nope"}, "no config 'nope'.*'other'"),
        ("Salesforce/wikitext", {"config": "other"}, "no train split.*train_sft"),
        ("org/plain", {"revision": "nope"}, "no such branch"),
        ("org/plain/nope.txt", {}, "has no nope.txt"),
        ("allenai/c4:en", {}, "not a valid name.*--config"),
        ("org/missing", {}, "does not exist.*hf auth login"),
        ("org/gated", {}, "is gated. Ask for access at .*/datasets/org/gated"),
        ("org/gated/data", {}, "is gated"),
        ("org/script", {}, "made by a script"),
        ("bookcorpus", {}, "third party's copy.*hf://datasets/rojagtap/bookcorpus"),
        ("cerebras/SlimPajama-627B", {}, "third party's copy.*SlimPajama-6B"),
    ],
)
def test_refusals_say_what_to_do(name, options, message, read):
    with pytest.raises(TokenmillError, match=message):
        read(name, **options)


def test_the_usual_token_opens_a_gated_set(read):
    assert read("org/gated", token="hf_granted").texts == TEXTS
    assert read("org/gated", token="hf_granted", streaming=True).texts == TEXTS


def test_a_new_commit_fetches_only_what_changed_and_damage_is_mended(read, hub, tmp_path):
    hub.files["org/growing"] = {"main": {"a.jsonl": jsonl(rows_of(["a"]))}}
    assert read("org/growing").texts == ["a"]
    hub.files["org/growing"]["main"]["b.jsonl"] = jsonl(rows_of(["b"]))
    hub.faults += [503, "hang up"]
    assert read("org/growing").texts == ["a", "b"]
    next(tmp_path.rglob("b.jsonl")).write_bytes(jsonl(rows_of(["x"])))
    assert read("org/growing").texts == ["a", "b"]


def test_download_then_build_offline_and_stream_only_what_a_limit_needs(prefect_url, tmp_path):
    arguments = ["hf://datasets/org/plain", "--tokenizer", "bytes", "--workers", 1, "--out"]
    with hub_server() as server:
        variables = os.environ | environment(server, tmp_path / "hf")
        run_cli("build", *arguments, tmp_path / "head", "--streaming", "--limit", 5, env=variables)
        assert not any("resolve" in path and "train-00001" in path for path, _ in server.requests)
        run_cli("download", *arguments, tmp_path / "elsewhere", env=variables)
        server.requests.clear()
        run_cli("build", *arguments, tmp_path / "out", env=variables | {"HF_HUB_OFFLINE": "1"})
        assert not server.requests
    assert read_megatron(tmp_path / "head") == byte_ids(TEXTS[:5])
    assert read_megatron(tmp_path / "out") == byte_ids(TEXTS)
    assert read_json(tmp_path, "out", "manifest.json")["inputs"][0]["commit"] == commit_of(PLAIN)


def test_a_card_says_what_one_document_is(read):
    assert read("org/paragraphs").texts == ["a\nb", "c"]
    assert read("org/paragraphs", text_unit="file").texts == ["a\nb\n\nc"]
