import pytest

from tests.helpers.builds import write_jsonl
from tokenmill import TokenmillError
from tokenmill.compat.common import drop_in_recipe, run
from tokenmill.engine.storage.manifest_dirs import find_manifest_dir, manifest_dir_beside, manifest_dir_inside


def test_a_drop_ins_build_is_found_from_what_the_user_typed(tmp_path):
    options = {"sources": write_jsonl(tmp_path / "a.jsonl", ["One."]), "tokenizer": "bytes", "format": "megatron"}
    out, records = tmp_path / "data", tmp_path / "records"
    assert find_manifest_dir(out) == out

    run(drop_in_recipe(out, "first", **options))
    assert (
        find_manifest_dir(out)
        == find_manifest_dir(manifest_dir_inside(out, "first"))
        == manifest_dir_inside(out, "first")
    )

    run(drop_in_recipe(out, "second", **options))
    assert find_manifest_dir(out / "second") == manifest_dir_inside(out, "second")
    with pytest.raises(TokenmillError, match=r"holds 2 builds.*\n.*first\n.*second"):
        find_manifest_dir(out)

    run(drop_in_recipe(records, "third", manifest_dir=manifest_dir_beside(records, "third"), **options))
    assert find_manifest_dir(records) == manifest_dir_beside(records, "third")
