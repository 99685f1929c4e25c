"""The manual is true. Its `sh` blocks run as they stand; other blocks need a cluster, a bucket or your own data."""

import os
import re
import runpy
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml

from tokenmill.cli import tokenmill
from tokenmill.engine.recipe.loading import make_recipe

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, *languages):
    return re.findall(rf"^```(?:{'|'.join(languages)})\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL)


def each_page(*languages):
    pages = [page for page in PAGES if not languages or blocks(page, *languages)]
    return pytest.mark.parametrize("page", pages, ids=[page.name for page in pages])


@each_page("sh")
def test_commands_run(page, prefect_url, tmp_path):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    script = "".join(blocks(page, "sh"))
    result = subprocess.run(["sh", "-ec", script], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert list(tmp_path.rglob("manifest.json"))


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
