"""What a change of the output's options costs."""

import pytest

from tests.helpers.builds import data_files, sample_texts, stage_counts, write_jsonl

pytestmark = pytest.mark.prefect


@pytest.mark.parametrize(
    ("change", "packs_again"),
    [
        ({"files": 3}, False),
        ({"file_pattern": "{split}{i}", "flat": True}, False),
        ({"format": "parquet"}, True),
        ({"pack": "chunk"}, True),
    ],
)
def test_only_what_changes_the_rows_packs_again(mill, tmp_path, change, packs_again):
    source, options = write_jsonl(tmp_path / "in.jsonl", sample_texts(40)), {"format": "arrow", "seq_len": 32}
    mill(source, **options)
    mill(source, **options | change)
    assert stage_counts(tmp_path / "out", "pack") == ((1, 0) if packs_again else (0, 1))
    mill(source, out=tmp_path / "cold", **options | change)
    assert data_files(tmp_path / "out") == data_files(tmp_path / "cold")
