"""Whichever option changes, a rebuild gives what a first build gives. So no option is missing from a cache key."""

import gzip
import json
import os
import shutil
from contextlib import closing
from pathlib import Path
from unittest import mock

import pytest
from sentencepiece import SentencePieceTrainer

from tests.compatibility import inputs
from tests.helpers.builds import read_json, stage_counts, write_jsonl
from tests.helpers.http_servers import HubHandler, serving
from tests.helpers.layout import PRIVATE
from tests.helpers.source_files import jsonl, put, rows_of
from tests.helpers.workers import build_inline
from tests.promises.option_cases import CASES, HERE
from tokenmill import Recipe, TokenmillError, build
from tokenmill.runtime.workers.local import LocalWorkers
from tools.machine import Cluster

_ECHO_THE_RECIPE = {"recipe", "manifest_checksum", "manifest.json"}


@pytest.fixture(scope="module")
def input_folder(tmp_path_factory):
    inputs.write_all(folder := tmp_path_factory.mktemp("inputs"))
    english, german = inputs.Prose(6), inputs.Prose(7, inputs.GERMAN)
    texts = [*english.documents(80), " \n", "Struck </s> out.", "Am 3. Mai kam sie. Das war bzw. Blieb so. A zq. B."]
    write_jsonl(folder / "texts.jsonl", texts + texts[:3])
    write_jsonl(folder / "mixed.jsonl", [*texts[:5], {"text": ["One.", "Two."]}])
    write_jsonl(folder / "both.jsonl", [{"text": text, "messages": english.messages()} for text in texts[:9]])
    triples = [{"de": german.sentence(), "en": english.sentence(), "other": english.sentence()} for _ in range(150)]
    write_jsonl(folder / "triples.jsonl", triples)
    write_jsonl(folder / "arriving/new.jsonl", texts[:5])
    os.utime(write_jsonl(folder / "arriving/old.jsonl", texts[5:9]), (0, 0))
    put(folder / "quoted.tsv", 'eins\t"Mühle"\nzwei\t"größer"\n'.encode("cp1252"))
    put(folder / "dated.jinja", "{{ strftime_now('%d %b %Y') }}" + inputs.TEMPLATE)

    model = read_json(folder, "bpe/tokenizer.json")["model"]
    put(folder / "vocab.json", json.dumps(model["vocab"] | {"<|endoftext|>": len(model["vocab"])}))
    for name, merges in {"merges.txt": model["merges"], "fewer-merges.txt": model["merges"][:10]}.items():
        put(folder / name, "#version: 0.2\n" + "".join(f"{left} {right}\n" for left, right in merges))
    lines = (text for triple in triples for text in triple.values())
    SentencePieceTrainer.train(
        sentence_iterator=lines, model_prefix=folder / "pieces", vocab_size=150, model_type="bpe", minloglevel=2
    )
    return folder


@pytest.fixture(scope="module")
def hub_client(tmp_path_factory):
    """Processes whose Hub is a loopback server. Its libraries read their settings at import."""
    configs = [{"config_name": "one", "data_files": "1.json.gz"}, {"config_name": "two", "data_files": "2.json.gz"}]
    card = f"---\nconfigs: {json.dumps(configs)}\n---\n".encode()
    with serving(HubHandler) as server:
        server.files["org/corpus"] = {
            revision: {"README.md": card}
            | {f"{number}.json.gz": gzip.compress(jsonl(rows_of([f"{revision} {number}"]))) for number in (1, 2)}
            for revision in ("main", "old")
        }
        variables = {"HF_ENDPOINT": server.url, "HF_HOME": str(tmp_path_factory.mktemp("hf")), "HF_TOKEN": ""}
        variables |= {"HF_HUB_OFFLINE": "0", "HF_UPDATE_DOWNLOAD_COUNTS": "0"}
        with closing(LocalWorkers(1, environment=variables)) as workers:
            yield workers


@pytest.fixture
def hub(hub_client, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("tests.helpers.workers.through_pickle", lambda *call: hub_client.run("io", *call))


@pytest.fixture
def secret(prefect_url):
    from prefect.blocks.system import Secret

    Secret(value="unused").save("every-option", overwrite=True)
    return ["UNUSED=every-option"]


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path / "nodes") as cluster:
        cluster.join()
        yield cluster.address


def outcome(run, recipe):
    """The message that a build fails with, or else its manifest and the bytes of its other lasting files."""
    try:
        manifest = run(recipe)
    except TokenmillError as error:
        return {"failure": str(error)}
    folders = {Path(recipe.out), Path(recipe.manifest_dir or recipe.out)}
    return manifest | {
        str(path.relative_to(folder)): path.read_bytes()
        for folder in folders
        for path in folder.rglob("*")
        if path.is_file() and PRIVATE not in path.parts and path.name not in ("run.json", "report.html")
    }


def differences(one, other):
    return {name for name in one | other if one.get(name) != other.get(name)}


def interrupt(recipe):
    """Only a build that is never committed keeps the records of its shaping, packing and writing."""
    with mock.patch("tokenmill.engine.pipeline.finish.commit", lambda *_: 1 / 0), pytest.raises(ZeroDivisionError):
        build(recipe)


def test_every_option_has_a_case():
    assert CASES.keys() == Recipe.model_fields.keys()


@pytest.mark.parametrize("option", CASES)
def test_a_rebuild_equals_a_first_build(option, inline_workers, input_folder, tmp_path, monkeypatch, request):
    monkeypatch.chdir(input_folder)
    case, here = CASES[option], tmp_path / "builds"
    needed = case.needs and request.getfixturevalue(case.needs)
    change = {option: needed} if case.needs == option else case.change

    def recipe(options):
        options = {"tokenizer": "bytes", "out": f"{HERE}/out", **options}
        return Recipe(**json.loads(json.dumps(options).replace(HERE, str(here))))

    before, after = recipe(case.before), recipe(case.before | change)
    assert getattr(before, option) != getattr(after, option)
    cold = outcome(build_inline, after)
    assert ("failure" in cold) == (case.effect == "fails"), cold.get("failure")

    def check_rebuild(run):
        assert not differences(outcome(run, after), cold)
        if case.keeps_tokens:
            assert stage_counts(after.manifest_dir or after.out, "tokenize")[0] == 0

    # First over task records, then over a committed folder. All builds use one path, which some files hold.
    shutil.rmtree(here)
    interrupt(before)
    check_rebuild(build)

    shutil.rmtree(here)
    earlier = outcome(build_inline, before)
    assert "failure" not in earlier, earlier["failure"]
    check_rebuild(build_inline)
    assert bool(differences(earlier, cold) - _ECHO_THE_RECIPE) == (case.effect != "same")
