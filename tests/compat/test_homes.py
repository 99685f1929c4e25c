import pytest

from tests.helpers.builds import write_jsonl
from tokenmill import TokenmillError
from tokenmill.compat.common import drop_in_recipe, run
from tokenmill.engine.storage.manifest_dirs import find_home, home_beside, home_inside


def test_a_drop_ins_build_is_found_from_what_the_user_typed(tmp_path):
    options = {"sources": write_jsonl(tmp_path / "a.jsonl", ["One."]), "tokenizer": "bytes", "format": "megatron"}
    out, records = tmp_path / "data", tmp_path / "records"
    assert find_home(out) == out

    run(drop_in_recipe(out, "first", **options))
    assert find_home(out) == find_home(home_inside(out, "first")) == home_inside(out, "first")

    run(drop_in_recipe(out, "second", **options))
    assert find_home(out / "second") == home_inside(out, "second")
    with pytest.raises(TokenmillError, match=r"holds 2 builds.*\n.*first\n.*second"):
        find_home(out)

    run(drop_in_recipe(records, "third", manifest_dir=home_beside(records, "third"), **options))
    assert find_home(records) == home_beside(records, "third")
