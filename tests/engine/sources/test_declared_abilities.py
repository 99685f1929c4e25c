"""A reader or a storage backend is one module and one line that lists it. Other code goes by what it declares."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import tokenmill.engine
from tokenmill.engine.sources import backends, readers

ENGINE = Path(tokenmill.engine.__file__).parent
INPUT_SIDE = [path for part in ("sources", "filters", "sharding", "pipeline") for path in (ENGINE / part).rglob("*.py")]
OTHER_MEANINGS = {
    "text": {"sources/settings.py": 1, "sources/readers/conversations.py": 2},  # The name of a field.
    "memory": {"sources/backends/__init__.py": 2, "sources/readers/compression.py": 1},  # A scheme, and a resource.
}


def literals_outside(module, name):
    """How often each other file has the name as a string."""
    counts = {}
    for path in INPUT_SIDE:
        nodes = ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if count := sum(isinstance(node, ast.Constant) and node.value == name for node in nodes):
            counts[str(path.relative_to(ENGINE))] = count
    counts.pop(module, None)
    return counts


@pytest.mark.parametrize("name", readers.NAMES)
def test_only_its_module_names_a_reader(name):
    assert literals_outside(f"sources/readers/{name}.py", name) == OTHER_MEANINGS.get(name, {})


@pytest.mark.parametrize("name", backends.SCHEMES)
def test_only_its_module_and_the_list_name_a_backend(name):
    expected = {"sources/backends/__init__.py": 1} | OTHER_MEANINGS.get(name, {})
    assert literals_outside(f"sources/backends/{name}.py", name) == expected


def test_no_two_readers_claim_one_suffix():
    for name in readers.NAMES:
        assert {readers.format_of(f"a{suffix}.gz") for suffix in readers.reader_named(name).suffixes} == {name}


def test_asking_what_they_declare_loads_no_heavy_library():
    code = """
import sys
from tokenmill.engine.sources import backends, readers
assert readers.format_of("a.parquet") and backends.backend_named(backends.backend_at("a.parquet"))
print(sorted({"pyarrow", "numba", "huggingface_hub", "fsspec"} & sys.modules.keys()))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
