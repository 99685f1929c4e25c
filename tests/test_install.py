"""The examples run from an installed copy, outside the checkout, with neither torch nor TensorFlow."""

import os
import shutil
import subprocess

import pytest

from tests.helpers.builds import read_json
from tests.helpers.installing import ROOT, install, site_packages
from tests.test_docs import blocks

HIDE_EXTRAS = "import sys\nsys.modules.update(dict.fromkeys(['torch', 'tensorflow', 's3fs', 'gcsfs', 'distributed']))\n"


@pytest.mark.parametrize("kind", ["wheel", "git"])
def test_the_examples_run_from_an_install(kind, prefect_url, tmp_path):
    programs, work = install(tmp_path, kind), tmp_path / "work"
    (site_packages(programs) / "sitecustomize.py").write_text(HIDE_EXTRAS)
    environment = os.environ | {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"}
    shutil.copytree(ROOT / "examples", work / "examples")

    def run(script):
        return subprocess.run(["sh", "-ec", script], cwd=work, env=environment, capture_output=True, text=True)

    assert run("python -c 'import tokenmill; print(tokenmill.__file__)'").stdout.startswith(str(programs.parent))
    result = run("".join(blocks(ROOT / "examples" / "README.md", "sh")))
    assert result.returncode == 0, result.stderr
    formats = {read_json(path)["format"]["name"] for path in work.glob("out/*/manifest.json")}
    assert formats == {"megatron", "tfrecord", "arrow", "sentences", "nemo-tar"}
    assert "pip install '.[s3]'" in run("tokenmill build corpus.jsonl --tokenizer bytes --out s3://bucket/out").stderr
