"""The examples run from an installed copy, outside the checkout, with neither torch nor TensorFlow."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support import read_json
from tests.test_docs import ROOT, blocks

PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
HIDE_EXTRAS = "import sys\nsys.modules.update(dict.fromkeys(['torch', 'tensorflow', 's3fs', 'gcsfs', 'distributed']))\n"


def install(kind, folder):
    """Install the checkout as it stands, uncommitted changes included, and return the environment that uses it."""
    source, site = folder / "source", folder / "site"
    for name in ("tokenmill", "flows", "tasks"):
        shutil.copytree(ROOT / name, source / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    if kind == "git":
        commit = "git init -q && git add . && git -c user.name=test -c user.email=test@example.com commit -qm test"
        subprocess.run(commit, shell=True, cwd=source, check=True)
        package = f"git+{source.as_uri()}"
    else:
        subprocess.run([*PIP, "wheel", "--no-deps", "--wheel-dir", folder, source], check=True)
        (package,) = folder.glob("*.whl")
    subprocess.run([*PIP, "install", "--no-deps", "--target", site, package], check=True)
    shutil.rmtree(source)
    (site / "sitecustomize.py").write_text(HIDE_EXTRAS)
    path = os.pathsep.join([str(site / "bin"), os.path.dirname(sys.executable), os.environ["PATH"]])  # noqa: PTH120
    return os.environ | {"PYTHONPATH": str(site), "PATH": path}


@pytest.mark.parametrize("kind", ["wheel", "git"])
def test_the_examples_run_from_an_install(kind, prefect_url, tmp_path):
    environment, work = install(kind, tmp_path), tmp_path / "work"
    shutil.copytree(ROOT / "examples", work / "examples")

    def run(script):
        return subprocess.run(["sh", "-ec", script], cwd=work, env=environment, capture_output=True, text=True)

    assert run("python -c 'import tokenmill; print(tokenmill.__file__)'").stdout.startswith(str(tmp_path / "site"))
    result = run("".join(blocks(ROOT / "examples" / "README.md", "sh")))
    assert result.returncode == 0, result.stderr
    formats = {read_json(path)["format"]["name"] for path in work.glob("out/*/manifest.json")}
    assert formats == {"megatron", "tfrecord", "arrow", "sentences", "nemo-tar"}
    assert "pip install '.[s3]'" in run("tokenmill build corpus.jsonl --tokenizer bytes --out s3://bucket/out").stderr
