import json
from pathlib import Path

import pytest

from tests.helpers.builds import read_json, write_jsonl
from tokenmill import TokenmillError
from tokenmill.engine.core.disk import read_checked
from tokenmill.engine.storage.manifest import encode_json, own_checksum, read_manifest
from tokenmill.engine.storage.previous import RECORD, Built

RELEASED = Path(__file__).parents[2] / "compatibility/version-1/out"


def test_the_model_writes_a_released_manifest_back_byte_for_byte():
    assert encode_json(read_manifest(RELEASED, verify=True)) == (RELEASED / "manifest.json").read_bytes()


def test_a_released_record_tells_data_from_traces():
    sets, parts = read_checked(RELEASED / RECORD, Built).sets.values(), read_manifest(RELEASED).parts
    found = [([record.path for record in file_set.data], file_set.trace.path) for file_set in sets]
    assert found == [(part.files, part.trace) for part in parts]


def test_a_build_returns_what_its_file_holds_in_the_released_order(mill, tmp_path):
    sources = [write_jsonl(tmp_path / f"{name}.jsonl", [name * 20, name * 3]) for name in "ab"]
    manifest = mill(sources, weight=[1, 1], truncate_chars=9, format="arrow", seq_len=16, pack="chunk")
    assert json.dumps(manifest) == json.dumps(read_json(tmp_path, "out/manifest.json"))
    ledger = "documents tokens bytes characters mix"
    rest = "splits tokenizers inputs checksum files support_files manifest_checksum"
    assert " ".join(manifest) == f"tokenmill format_version recipe format {ledger} {rest}"
    assert " ".join(manifest["inputs"][0]) == f"source fingerprint weight share epochs {ledger} files"


def test_keys_of_a_later_release_are_passed_over(tmp_path):
    content = read_json(RELEASED, "manifest.json") | {"later": 1}
    (tmp_path / "manifest.json").write_text(json.dumps(content | {"manifest_checksum": own_checksum(content)}))
    assert read_manifest(tmp_path, verify=True).documents.written == 20


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"tokenmill": "0.1', "is damaged"),
        ('{"tokenmill": "0.1.0", "format_version": 1}', "is damaged .*missing required field"),
        ('{"name": "a web app"}', "was not written by tokenmill"),
        ('{"tokenmill": "9.0", "format_version": 2}', "Upgrade tokenmill"),
    ],
)
def test_a_damaged_or_foreign_manifest_is_named(tmp_path, text, message):
    (tmp_path / "manifest.json").write_text(text)
    with pytest.raises(TokenmillError, match=f"manifest.json.*{message}"):
        read_manifest(tmp_path)
