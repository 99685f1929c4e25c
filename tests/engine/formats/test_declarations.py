"""A format or a packing is one module and one name in a list. The rest of the code goes by what it declares."""

import ast
import re
import subprocess
import sys
from pathlib import Path
from typing import get_args

import pytest

import tokenmill
from tokenmill.engine.recipe.output import FormatName, PackingName

PACKAGE = Path(tokenmill.__file__).parent
MODULES = dict.fromkeys(get_args(FormatName), "formats") | dict.fromkeys(get_args(PackingName), "packing")
PLAIN_WORDS = {"none", "chunk", "batches", "sentences"}
"""These also have their everyday meanings, so they count only where they stand for a format or a packing."""
INPUT_SIDE = ("engine/sources/", "engine/sharding/", "engine/recipe/inputs.py")
OTHER_MEANINGS = {
    "arrow": (*INPUT_SIDE, "engine/formats/columns.py", "engine/formats/parquet.py"),  # An input, and the library.
    "parquet": INPUT_SIDE,
    "megatron": ("engine/tokenizers/", "engine/formats/datatrove.py"),  # Tokenizers go by these names too.
    "bert": ("engine/tokenizers/",),
}


def words_in(source):
    """Our literals and identifiers, not docstrings. What is compared with a format or a packing reads as an option."""
    tree = ast.parse(source)
    docstrings = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in docstrings:
            yield node.value
        elif isinstance(node, ast.Compare) and re.search(r"\b(format|pack|packing|name)\b", ast.unparse(node.left)):
            yield from (f"--format {part.value}" for part in ast.walk(node) if isinstance(part, ast.Constant))
        for field in ("id", "name", "arg", "module"):
            if isinstance(identifier := getattr(node, field, None), str):
                yield re.sub(r"(?<=[a-z])(?=[A-Z])", "_", identifier).lower()


def mentions(name, source):
    spelled = name.replace("-", "[-_]")
    before = r"(--format |--pack |formats\.|packing\.)"
    if name not in PLAIN_WORDS:
        before += r"|(?<![a-z.])"  # After a dot, it is the ending of an input file.
    return [word for word in words_in(source) if re.search(f"({before}){spelled}(?![a-z])", word)]


@pytest.mark.parametrize("name", MODULES)
def test_a_name_appears_only_in_its_module_and_in_the_line_that_lists_it(name):
    allowed = (f"engine/{MODULES[name]}/{name.replace('-', '_')}.py", *OTHER_MEANINGS.get(name, ()))
    if MODULES[name] == "packing":
        allowed += ("engine/formats/",)  # A format names the packings that it takes.
    found = {}
    for path in [*PACKAGE.glob("engine/**/*.py"), *PACKAGE.glob("loaders/*.py")]:
        source = re.sub(r"(?m)^(Format|Packing)Name = .*", "", path.read_text())
        module = str(path.relative_to(PACKAGE))
        if not module.startswith(allowed) and name[:4] in source.lower() and (words := mentions(name, source)):
            found[module] = words
    assert found == {}


@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("nemo-tar", "from formats import NemoTar"),
        ("megatron", "error = f'Use {option} megatron.'"),
        ("none", "whole = recipe.packing in ('none', other)"),
        ("sentences", "text = manifest.format['name'] == 'sentences'"),
    ],
)
def test_the_search_finds_a_planted_name(name, source):
    assert mentions(name, source)


def test_the_help_loads_no_format_and_a_recipe_only_its_own():
    program = (
        "import sys, tokenmill, tokenmill.cli as cli\n"
        "cli.tokenmill(['build', '--help'], standalone_mode=False)\n"
        "assert not {'numpy', 'tokenmill.engine.formats', 'tokenmill.engine.packing'} & set(sys.modules)\n"
        "tokenmill.Recipe(sources='in', tokenizer='bytes', out='out')\n"
        "assert 'tokenmill.engine.formats.megatron' in sys.modules and 'pyarrow' not in sys.modules\n"
    )
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=False)
    assert (result.returncode, result.stderr) == (0, "")
