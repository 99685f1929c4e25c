"""What Prefect and the terminal see of a build."""

import json
import os
import pty
import ssl
import subprocess
import urllib.request
from contextlib import suppress
from unittest import mock

import pytest

from tests.helpers.builds import TOKENMILL, data_files, read_json, run_cli, sample_texts, wait_until, write_jsonl


@pytest.fixture
def corpus(tmp_path):
    return write_jsonl(tmp_path / "corpus {x}.jsonl", sample_texts(200))


def ask(url, query):
    request = urllib.request.Request(url, json.dumps(query).encode(), {"Content-Type": "application/json"})
    with urllib.request.urlopen(request) as response:
        return json.load(response)


def recorded_tasks(prefect_url, out):
    """The latest run's task runs, once the server has them all in a final state."""
    run = read_json(out, "run.json")
    query = {
        "flow_runs": {"id": {"any_": [run["flow_run"]]}},
        "task_runs": {"state": {"type": {"any_": ["COMPLETED"]}}},
    }

    def all_recorded():
        tasks = ask(f"{prefect_url}/task_runs/filter", query)
        shards = run["stages"]["tokenize"]
        done = sum(task["name"].startswith("tokenize") for task in tasks) == shards["computed"] + shards["cached"]
        return done and tasks

    return wait_until(all_recorded)


def test_stages_are_named_cached_task_runs_with_artifacts(mill, prefect_url, corpus, tmp_path):
    out = tmp_path / "out"
    manifest = mill(corpus, shard_size="30kB")
    run = read_json(out, "run.json")
    stages = ["download", "shard", "tokenize", "pack", "write", "merge"]
    assert list(run["stages"]) == stages
    total = sum(figures["computed"] + figures["cached"] for figures in run["stages"].values())
    tasks = wait_until(lambda: len(found := recorded_tasks(prefect_url, out)) == total and found)
    assert {task["name"].split()[0] for task in tasks} == set(stages)
    shard_names = [task["name"] for task in tasks if task["name"].startswith("tokenize")]
    assert len(set(shard_names)) == len(shard_names) > 3
    assert all(corpus.name in name for name in shard_names)

    artifacts = ask(f"{prefect_url}/artifacts/filter", {"flow_runs": {"id": {"any_": [run["flow_run"]]}}})
    table = json.loads(next(each["data"] for each in artifacts if each["key"] == "tokenmill-stages"))
    assert [row["stage"] for row in table] == [*stages, "total"]
    assert table[2]["tokens"] == table[-1]["tokens"] == manifest["tokens"]["written"]

    mill(corpus, shard_size="30kB")
    states = {task["state_name"] for task in recorded_tasks(prefect_url, out) if task["name"].startswith("tokenize")}
    assert states == {"Cached"}


@pytest.mark.prefect
def test_tasks_share_one_client(mill, corpus, tmp_path):
    """Each new client costs many times what a task does."""
    with mock.patch.object(ssl, "create_default_context", wraps=ssl.create_default_context) as made:
        mill(corpus, shard_size="5kB")
    assert made.call_count < 10 < read_json(tmp_path / "out/run.json")["stages"]["tokenize"]["computed"]


def test_a_shells_glob_of_thousands_of_files_fits_prefects_parameters(prefect_url, tmp_path):
    paths = [write_jsonl(tmp_path / f"{number}.jsonl", ["text"]) for number in range(2500)]
    result = run_cli(
        "build", *paths, "--tokenizer", "bytes", "--eos-token", "none", "--out", tmp_path / "out", check=False
    )
    assert "--eos-token 'none' is not one token" in result.stderr, "the flow got as far as the tokenizer"


def test_a_terminal_gets_a_progress_bar(prefect_url, corpus, tmp_path):
    screen, terminal = pty.openpty()
    command = [*TOKENMILL, "build", corpus, "--tokenizer", "bytes", "--out", tmp_path / "out"]
    shown = b""
    with subprocess.Popen(command, stdout=terminal, stderr=terminal, env=os.environ | {"TERM": "xterm"}) as process:
        os.close(terminal)
        with suppress(OSError):
            while chunk := os.read(screen, 1 << 16):
                shown += chunk
    os.close(screen)
    assert process.returncode == 0
    assert "━" in shown.decode()
    assert "--data-path" in shown.decode()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("recipe.toml", "sources = ['{corpus}']\ntokenizer = 'bytes'\nmin-tokens = 300\neos = true\nout = 'x'"),
        ("recipe.yaml", "sources:\n  - path: '{corpus}'\ntokenizer: bytes\nmin_tokens: 300\nout: x"),
    ],
)
def test_options_override_a_recipe_file(mill, corpus, tmp_path, name, text):
    (tmp_path / name).write_text(text.format(corpus=corpus))
    run_cli("build", "--recipe", tmp_path / name, "--out", tmp_path / "cli", "--no-eos")
    mill(corpus, min_tokens=300, eos=False)
    assert data_files(tmp_path / "cli") == data_files(tmp_path / "out")


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--tokenizer", "bytes", "--out", "out"], "at least one source"),
        (["a.jsonl", "--tokenizer", "bytes"], "--out is required"),
        (["a.jsonl", "--out", "out"], "--tokenizer"),
        (["missing.jsonl", "--tokenizer", "bytes", "--out", "out"], "missing.jsonl"),
        (["a.jsonl", "--tokenizer", "bytes", "--out", "out", "--format", "csv"], "megatron"),
        (["a.jsonl", "--tokenizer", "bytes", "--out", "out", "--validation", "0.6", "--test", "0.6"], "less than 1"),
        (["a.jsonl", "--tokenizer", "bytes", "--out", "out", "--shard-size", "large"], "--shard-size"),
        (["--recipe", "typo.toml"], "Did you mean 'tokenizer'"),
    ],
)
def test_a_mistake_gets_a_short_message_and_leaves_nothing(tmp_path, arguments, expected):
    write_jsonl(tmp_path / "a.jsonl", ["text"])
    (tmp_path / "typo.toml").write_text("sources = 'a.jsonl'\ntokeniser = 'bytes'\nout = 'out'")
    result = run_cli("build", *arguments, check=False, cwd=tmp_path)
    assert result.returncode != 0
    assert expected in result.stderr
    assert len(result.stderr.splitlines()) <= 3
    assert not (tmp_path / "out").exists()


def test_a_bad_record_cannot_steer_the_terminal(prefect_url, tmp_path):
    path = write_jsonl(tmp_path / "a\x1b[2J.jsonl", ["good", {"\x1b]0;title\x07": 1}])
    result = run_cli("build", path, "--tokenizer", "bytes", "--out", tmp_path / "out", check=False)
    assert result.returncode == 1
    assert "line 2" in result.stderr
    assert "\x1b" not in result.stderr
    assert "Traceback" not in result.stderr
