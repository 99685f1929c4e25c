"""A file is read once, however it is reached."""

from contextlib import closing

import pandas as pd
import pytest

from tests.engine.sources.test_hub import TEXTS, environment, hub_server, set_environment
from tests.engine.sources.test_listing import tree
from tests.helpers.builds import byte_ids, read_json, read_megatron, run_cli, write_jsonl
from tests.helpers.s3_server import s3_server
from tests.helpers.source_files import job_for, jsonl, read_all, rows_of
from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.pipeline.planning.plan import make_plan
from tokenmill.engine.sources.listing.source import list_all
from tokenmill.runtime.workers.local import LocalWorkers

NAMES = ["a.jsonl", "sub/b.jsonl", "z.txt"]


@pytest.fixture
def data(tmp_path):
    return tree(tmp_path / "data", *NAMES)


@pytest.mark.parametrize("second", ["", "a.jsonl", "sub", "sub/../a.jsonl", "*.txt", "**/*.jsonl"])
def test_sources_that_overlap(second, data, read):
    result = read([data, f"{data}/{second}"])
    assert (result.texts, "Read once" in result.notes[0]) == (NAMES, True)
    assert sorted(read([f"{data}/{second}", data]).texts) == NAMES


@pytest.mark.parametrize("where", ["data/more", "elsewhere"])
@pytest.mark.parametrize(("kind", "target"), [("symlink", "a.jsonl"), ("hardlink", "a.jsonl"), ("symlink", "sub")])
def test_links(kind, target, where, data, tmp_path, read):
    (tmp_path / where).mkdir()
    getattr(tmp_path / where / target, f"{kind}_to")(data / target)
    assert sorted(read(data if where == "data/more" else [data, tmp_path / where]).texts) == NAMES


def test_copies_are_not_links(data, read):
    write_jsonl(data / "sub/a.jsonl", ["a.jsonl"])
    assert read(data).texts.count("a.jsonl") == 2


@pytest.mark.parametrize(("link", "target"), [("latest.jsonl", "test/a.jsonl"), ("latest", "test")])
def test_a_link_does_not_bring_held_out_data_into_training(link, target, tmp_path, read):
    data = tree(tmp_path / "data", "test/a.jsonl", "train/a.jsonl")
    (data / link).symlink_to(data / target)
    with pytest.raises(TokenmillError, match=r"latest.* are one file.*--split"):
        read(data)
    assert len(read(data, split="all").texts) == 2


def test_the_same_url_and_the_same_frame(web, read):
    web.files["/a.jsonl"] = jsonl(rows_of(["a"]))
    web.headers = {"ETag": None}
    assert read([f"{web.url}/a.jsonl?Signature={mark}" for mark in "xxy"]).texts == ["a"]
    frame = pd.DataFrame({"text": ["b"]})
    assert read([frame, frame, frame.copy()]).texts == ["b", "b"]


def test_other_fields_and_other_pairs_are_other_data(data, tmp_path, read):
    path = write_jsonl(tmp_path / "qa.jsonl", [{"q": "Why?", "a": "So."}])
    assert read([{"path": path, "field": field} for field in "qaq"]).texts == ["Why?", "So."]
    en, de, fr = (tree(tmp_path, name) / name for name in ("x.en", "x.de", "x.fr"))
    pairs = [{"path": first, "target": second} for first, second in [(en, de), (en, fr), (de, en), (en, de)]]
    assert read(pairs, format="arrow").rows == [("x.en", "x.de"), ("x.en", "x.fr"), ("x.de", "x.en")]


def test_with_weights_a_source_within_another_keeps_its_files(data, tmp_path):
    def files(*sources):
        job = job_for(tmp_path / "out", [f"{data}/{path}" for path in sources], weight=[1] * len(sources))
        return [[file.name.rpartition("/")[2] for file in listing.files] for listing in list_all(job)[1]]

    assert files("", "sub") == [["a.jsonl", "z.txt"], ["b.jsonl"]]
    for unclear in [("a.jsonl", "a.jsonl"), ("*.*", "**/*.jsonl")]:
        with pytest.raises(TokenmillError, match=r"both hold \S+a\.jsonl.*--max-epochs"):
            files(*unclear)
    with pytest.raises(TokenmillError, match="its weight has nothing to apply to"):
        files("**/*.jsonl", "a.jsonl", "sub")


def test_a_source_with_nothing_of_its_own_leaves_the_build(mill, data, tmp_path):
    sources = [data, data / "a.jsonl", write_jsonl(tmp_path / "more.jsonl", ["more"])]
    plan = make_plan(job_for(tmp_path / "out", sources).recipe, cores=1)
    assert [(source.files, source.documents) for source in plan.sources] == [(3, 3), (1, 1)]
    manifest = mill(sources)
    assert [source["source"] for source in manifest["inputs"]] == [str(data), str(sources[2])]
    assert read_megatron(tmp_path / "out") == byte_ids([*NAMES, "more"])
    assert "Read once" in read_json(tmp_path / "out/run.json")["notes"][0]
    run_cli("verify", tmp_path / "out")


def test_in_a_bucket(read, monkeypatch):
    with s3_server() as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        url = server.new_bucket()
        for name in ("[v1]/a.jsonl", "[v1]/b.jsonl", "v/c.jsonl"):
            server.files.pipe_file(f"{url}/{name}", jsonl(rows_of([name])))
        server.files.pipe_file(f"{url}/[v1]/fetch.txt", b"https://example.org/a.jsonl\n")
        sources = [f"{url}/[v1]/b.jsonl".replace("s3:", "s3a:"), f"{url}/[v1]/*"]
        assert read(sources).texts == ["[v1]/b.jsonl", "[v1]/a.jsonl"]


def test_on_the_hub(tmp_path):
    with hub_server() as server, closing(LocalWorkers(1)) as process:
        process.run("compute", set_environment, environment(server, tmp_path / "hf"))
        sources = ["hf://datasets/org/plain", "hf://datasets/org/plain@main/data/train-*"]
        assert process.run("compute", read_all, job_for(tmp_path / "out", sources)).texts == TEXTS
