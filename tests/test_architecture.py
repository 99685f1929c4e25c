"""What docs/architecture.md says of the code is true."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import tokenmill
from tests.helpers.builds import byte_ids, read_json, read_megatron, stage_counts, write_jsonl

SOURCE = Path(tokenmill.__file__).parent
PAGE = (Path(__file__).parents[1] / "docs" / "architecture.md").read_text()


def block(language):
    return re.search(rf"^```{language}\n(.*?)^```$", PAGE, re.MULTILINE | re.DOTALL)[1]


def test_the_page_lists_every_layer():
    layers = {path.name for path in (SOURCE / "engine").iterdir() if not path.name.startswith("__")}
    assert (
        set(re.findall(r"^\| `(\w+)` \|", PAGE.partition("| Layer |")[2].partition("\n\n")[0], re.MULTILINE)) == layers
    )
    assert len(layers) < 16


def test_the_worked_extension_works(tmp_path):
    shutil.copytree(SOURCE, tmp_path / "tokenmill")
    name, _, module = block("py").partition("\n")
    (tmp_path / name.removeprefix("# ")).write_text(module)
    for hunk in block("diff").split("--- ")[1:]:
        name, *lines = hunk.splitlines(keepends=True)
        before, after = ("".join(line[1:] for line in lines if line[0] != other) for other in "+-")
        path = tmp_path / name.strip()
        assert before in path.read_text()
        path.write_text(path.read_text().replace(before, after))

    def run(command, share, *more):
        arguments = [command, "a.jsonl", "--tokenizer", "bytes", "--out", "out", "--max-token-share", share, *more]
        environment = os.environ | {"PYTHONPATH": str(tmp_path)}
        result = subprocess.run(
            [sys.executable, "-m", "tokenmill", *arguments],
            cwd=tmp_path,
            env=environment,
            capture_output=True,
            text=True,
        )
        assert result.returncode == 0, result.stderr
        return result.stdout

    texts, out = ["The quick brown fox.", "zzzzzzzzzzzzzzzz!", "a a a a b"], tmp_path / "out"
    write_jsonl(tmp_path / "a.jsonl", texts)
    assert json.loads(run("plan", "0.5", "--json"))["dropped"] == {"repetitive": 1}
    assert "1 repetitive" in run("build", "0.5")
    assert read_megatron(out) == byte_ids(texts[::2])
    run("build", "0.3")
    assert read_json(out, "manifest.json")["documents"]["dropped"] == {"repetitive": 2}
    assert (stage_counts(out, "tokenize"), stage_counts(out, "repetition")) == ((0, 1), (1, 0))
