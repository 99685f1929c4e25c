"""The same recipe gives the same files and counts in every release.

To add a case, or where changing its output is the point of a change, record that case alone and read the diff:

    TOKENMILL_RECORD=1 scripts/test tests/compatibility/test_checksums.py -n 0 -k NAME

Cases that split sentences or train a model also rest on the pinned sentencex, NLTK and SentencePiece.
"""

import hashlib
import json
import os
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from tests.compatibility import inputs
from tests.compatibility.cases import CASES, LARGE_CASES
from tests.helpers.builds import read_json
from tests.helpers.packing_plans import PACKINGS
from tokenmill import Recipe

CHECKSUMS = Path(__file__).with_name("checksums.json")


@pytest.fixture(scope="session")
def input_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    inputs.write_all(folder)
    return folder


def checksum(out, name):
    if name.endswith(".parquet"):
        # Its bytes hold pyarrow's version and depend on its compressor, so compare what each row group holds.
        file = pq.ParquetFile(out / name)
        groups = [file.read_row_group(number).to_pydict() for number in range(file.num_row_groups)]
        content = json.dumps([[str(field.type.value_type) for field in file.schema_arrow], groups]).encode()
    else:
        content = (out / name).read_bytes().replace(bytes(out), b"OUT")  # blend.json holds absolute paths.
    return hashlib.sha256(content).hexdigest()[:16]


def describe(out, manifest):
    """A flat summary, so that a failure names what differs."""
    splits = manifest["splits"]
    names = [file["path"] for file in manifest["files"]]
    names += [part["trace"] for split in splits.values() for part in split["parts"]]
    summary = {name: checksum(out, name) for name in names}
    for name, split in splits.items():
        summary[name] = {count: split[count] for count in ("documents", "tokens", "rows")}
    ledgers = {"ledger": manifest}
    if len(manifest["inputs"]) > 1:
        ledgers |= {f"source {number}": source for number, source in enumerate(manifest["inputs"])}
    return summary | {f"{name} {unit}": ledgers[name][unit] for name in ledgers for unit in ("documents", "tokens")}


def record(name, summary):
    blocks = []
    for case, entries in sorted((read_json(CHECKSUMS) | {name: summary}).items()):
        lines = ",\n".join(f'  "{key}": {json.dumps(value)}' for key, value in entries.items())
        blocks.append(f' "{case}": {{\n{lines}\n }}')
    CHECKSUMS.write_text("{\n" + ",\n".join(blocks) + "\n}\n", encoding="utf-8")


@pytest.fixture
def check(mill, input_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(input_folder)

    def run(name, options):
        summary = describe(tmp_path / "out", mill(**options))
        if os.environ.get("TOKENMILL_RECORD"):
            record(name, summary)
        assert summary == read_json(CHECKSUMS)[name]

    return run


@pytest.mark.parametrize("name", CASES)
def test_output_is_as_recorded(check, name):
    check(name, CASES[name])


@pytest.mark.parametrize("name", LARGE_CASES)
def test_output_of_many_windows_and_piles_is_as_recorded(check, small_windows, tiny_piles, name):
    tiny_piles()
    check(name, LARGE_CASES[name])


def test_every_format_and_packing_has_a_case_and_every_record_too():
    recipes = [Recipe(**{"tokenizer": "bytes", "out": "out", **options}) for options in CASES.values()]
    covered = {(recipe.format, recipe.packing) for recipe in recipes}
    assert covered == {(format, packing) for format, packings in PACKINGS.items() for packing in packings}
    assert read_json(CHECKSUMS).keys() == CASES.keys() | LARGE_CASES.keys()
