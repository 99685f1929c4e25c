import pytest

from tests.helpers.builds import write_jsonl
from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.recipe.loading import make_recipe


def recipe(**options):
    return make_recipe({"sources": "in.jsonl", "out": "out", "tokenizer": "bytes", **options})


@pytest.mark.parametrize(
    ("options", "packing", "padded"),
    [
        ({}, "none", False),
        ({"pack": "concat", "seq_len": 8}, "concat", False),
        ({"format": "arrow"}, "none", False),
        ({"format": "parquet", "seq_len": 8}, "concat", True),
        ({"format": "arrow", "seq_len": 8, "chat": True}, "best-fit", False),
        ({"format": "tfrecord", "seq_len": 8}, "bert", True),
        ({"format": "nemo-tar"}, "batches", False),
        ({"format": "sentences", "tokenizer": None}, "none", False),
    ],
)
def test_defaults(options, packing, padded):
    assert (recipe(**options).packing, recipe(**options).padded) == (packing, padded)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tokenizer": None}, "Name a tokenizer"),
        ({"format": "nanogpt", "pack": "bert", "seq_len": 64}, "cannot express --pack bert"),
        ({"format": "tfrecord"}, "the default for tfrecord, needs --seq-len"),
        ({"seq_len": 64}, "--seq-len does nothing"),
        ({"format": "tfrecord", "seq_len": 4, "double_sep": True}, "no room for text"),
        ({"format": "tfrecord", "seq_len": 8, "pad": False}, "--no-pad"),
        ({"pack": "chunk", "seq_len": 8, "pad": True}, "has no mask"),
        ({"pack": "chunk", "seq_len": 8, "field": ["a", "b"]}, "each --field on its own"),
        ({"chat": True}, "cannot hold the loss masks"),
        ({"chat": True, "format": "arrow", "pack": "concat", "seq_len": 8}, "would cut the conversations"),
        ({"chat": True, "format": "arrow", "seq_len": 10, "pad_to_multiple": 4}, "must be a multiple"),
        ({"target": "en", "format": "datatrove"}, "cannot keep the pairs"),
        ({"target": "en", "format": "arrow", "seq_len": 8}, "--max-tokens"),
        ({"format": "arrow", "seq_len": 8, "keep_blank": "all"}, "no place for the empty documents"),
        ({"double_sep": True}, "--double-sep needs --pack bert"),
        ({"format": "sentences", "train_punkt": True}, "needs --splitter punkt"),
        ({"language": "klingon"}, "ISO 639"),
        ({"format": "nemo-tar", "files": 3, "world_size": 2}, "multiple of --world-size"),
        ({"flat": True, "test": 0.1}, "the same names"),
        ({"flat": True, "test": 0.1, "validation": 0.1, "held_out_pattern": "held"}, "the same names"),
        ({"flat": True, "test": 0.1, "format": "arrow", "file_pattern": "{split}{i}"}, "a folder for each split"),
        ({"file_pattern": "../{i}"}, "must be a file's name"),
        ({"file_pattern": "{name.__class__}"}, "must be a file's name"),
        ({"file_pattern": "all", "files": 2}, "one name"),
    ],
)
def test_impossible_combinations_fail_before_any_work(options, message):
    with pytest.raises(TokenmillError, match=message):
        recipe(**options)


def test_a_sources_own_splits_cannot_overwrite_each_other(mill, tmp_path):
    for split in ("train", "test"):
        write_jsonl(tmp_path / f"in/{split}.jsonl", [split])
    with pytest.raises(TokenmillError, match="the same names"):
        mill(tmp_path / "in", split=["train", "test"], keep_splits=True, flat=True)


@pytest.mark.parametrize("format", ["nanogpt", "datatrove"])
@pytest.mark.parametrize("length", [None, 1024])
def test_concat_is_what_a_stream_already_is(format, length):
    assert recipe(format=format, pack="concat", seq_len=length).model_dump() == recipe(format=format).model_dump()
    with pytest.raises(TokenmillError, match="has no mask"):
        recipe(format=format, pack="concat", seq_len=length, pad=True)
