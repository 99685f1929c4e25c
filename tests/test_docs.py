"""The manual is true. Its `sh`, `console` and `python` blocks are run; `text` blocks need a cluster or a bucket."""

import os
import re
import runpy
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml

from tests.helpers.builds import sample_texts, write_jsonl
from tests.helpers.source_files import COMPRESSORS, jsonl, put, rows_of
from tokenmill.cli import tokenmill
from tokenmill.engine.recipe.loading import make_recipe

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# These install, never end, or fetch a data set.
NOT_RUN = re.compile(r"^scripts/|-m benchmarks|^tokenmill ui|hf://")
# These blocks belong in a training script. The tests of loaders and conversations train with them.
NEEDS_A_MODEL = re.compile(r"\bmodel\b|train_step")


def blocks(page, *languages):
    return re.findall(rf"^```(?:{'|'.join(languages)})\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL)


def each_page(*languages):
    pages = [page for page in PAGES if not languages or blocks(page, *languages)]
    return pytest.mark.parametrize("page", pages, ids=[page.name for page in pages])


def run(command, folder):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@each_page("sh")
def test_commands_run(page, prefect_url, tmp_path):
    run(["sh", "-ec", "".join(blocks(page, "sh"))], tmp_path)
    assert list(tmp_path.rglob("manifest.json"))


def programs_on(page):
    lines = "".join(blocks(page, "console")).replace("\\\n", " ").splitlines()
    if commands := [line for line in lines if not NOT_RUN.search(line)]:
        yield ["sh", "-ec", "\n".join(commands)]
    yield from ([sys.executable, "-c", code] for code in blocks(page, "python") if not NEEDS_A_MODEL.search(code))


@pytest.mark.parametrize("page", [page for page in PAGES if any(programs_on(page))], ids=lambda page: page.name)
def test_examples_run_on_the_readers_own_data(page, prefect_url, tmp_path):
    write_jsonl(tmp_path / "corpus.jsonl", sample_texts(20))
    put(tmp_path / "web/a.jsonl.zst", COMPRESSORS["zst"](jsonl(rows_of(sample_texts(3000, 1)))))
    write_jsonl(tmp_path / "books/a.jsonl", [{"content": text} for text in sample_texts(1000, 2)])
    put(tmp_path / "mix.toml", blocks(ROOT / "docs/recipes.md", "toml")[0])
    for program in programs_on(page):
        run(program, tmp_path)


@each_page("toml", "yaml")
def test_recipes_are_valid(page):
    for values in [*map(tomllib.loads, blocks(page, "toml")), *map(yaml.safe_load, blocks(page, "yaml"))]:
        values = {key.replace("-", "_"): value for key, value in values.items()}
        assert make_recipe(({} if "out" in values else {"tokenizer": "bytes", "out": "out"}) | values).sources


@each_page()
def test_commands_use_options_that_exist(page):
    text = page.read_text().replace("\\\n", " ")
    for name, arguments in re.findall(r"\btokenmill (?!compat)([a-z-]+) ([^`\n]*--[^`\n]*)", text):
        command = tokenmill.get_command(None, name)
        assert command, name
        known = {flag for option in command.params for flag in option.opts + option.secondary_opts}
        assert set(re.findall(r"--[a-z-]+", arguments)) <= known | {"--help"}


@each_page()
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


def test_the_options_page_is_current():
    script = runpy.run_path(str(ROOT / "scripts" / "options_page.py"))
    assert script["PAGE"].read_text() == script["render"](), "run scripts/options_page.py"
