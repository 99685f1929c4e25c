"""Shaping, plan, verify, show and the report, together on each kind of output."""

import shutil

import pytest

from tests.helpers.builds import read_json
from tests.helpers.layout import PRIVATE
from tests.helpers.output_kinds import JOBS, write_input
from tokenmill import Recipe
from tokenmill.engine.pipeline.planning.plan import make_plan


@pytest.mark.parametrize("name", JOBS)
def test_a_shaped_build_verifies_and_traces_after_it_is_moved(name, mill, cli, tmp_path, out):
    first = write_input(tmp_path / "a.jsonl", name)
    first.write_bytes(first.read_bytes() * 2)
    second = write_input(tmp_path / "b.jsonl", name, 40, seed=1)
    options = {"tokenizer": "bytes", "dedup": True, "validation": 0.1, "weight": [1, 1], "max_epochs": 9} | JOBS[name]
    options["shuffle"] = len(name) % 2 == 0
    plan = make_plan(Recipe(sources=[first, second], out=out, **options), cores=2)
    assert plan.problems == []
    assert not out.exists()

    manifest = mill([first, second], **options)
    assert manifest["documents"]["dropped"] == plan.dropped == {"duplicate": 120}
    assert plan.tokens == pytest.approx(manifest["tokens"]["written"], rel=0.02)
    sizes = [file["size"] for file in manifest["files"] + manifest["support_files"] if "tokenizer/" not in file["path"]]
    assert plan.disk.output == pytest.approx(sum(sizes), rel=0.35)
    assert "Sample rows" in (out / "report.html").read_text()

    moved = shutil.move(out, tmp_path / "moved")
    shutil.rmtree(moved / PRIVATE)
    checks = cli("verify", moved, "--json").json["checks"]
    assert {check["status"] for check in checks} == {"passed"}
    assert "could not" not in checks[-1]["detail"]

    last = read_json(moved, "manifest.json")["splits"]["train"]["rows"] - 1
    for number in (0, last // 2, last):
        row = cli("show", moved, number, "--json").json
        assert sum(stretch["tokens"] for each in row["documents"] for stretch in each["stretches"]) == len(row["ids"])
        for document in row["documents"]:
            text = "".join(stretch["text"] for stretch in document["stretches"]).replace(" ", "")
            if not document["offset"] and document["tokens"] > 30:
                seed, line = int(document["file"] == str(second)), document["line"]
                assert f"Document{seed}.{line - 1}—" in text
        assert f"line {document['line']}" in cli("show", moved, number).output
