import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.helpers.builds import write_jsonl
from tests.helpers.trainer_readers import files, own_readers
from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.formats import tfrecord


@settings(max_examples=40)
@given(
    length=st.integers(1, 140) | st.sampled_from([512, 5461, 16_384]), bits=st.integers(1, 32), seed=st.integers(0, 9)
)
def test_the_bytes_are_tensorflows(tmp_path_factory, length, bits, seed):
    rng = np.random.default_rng(seed)
    ids = (rng.integers(0, 1 << bits, (3, length)) >> rng.integers(0, bits, (3, length))).astype("<u4")
    mask, segments = rng.integers(0, 2, (2, 3, length), np.uint8)
    path = tmp_path_factory.getbasetemp() / "expected.tfrecord"
    with tf.io.TFRecordWriter(str(path)) as writer:
        for row in zip(ids.tolist(), mask.tolist(), segments.tolist(), strict=True):
            named = zip(["input_ids", "input_mask", "segment_ids"], row, strict=True)
            features = {name: {"int64_list": {"value": values}} for name, values in named}
            writer.write(tf.train.Example(features={"feature": features}).SerializeToString(deterministic=True))
    assert tfrecord._records(ids, mask, segments).tobytes() == path.read_bytes()


def test_any_changed_byte_is_noticed_and_spare_files_are_empty(mill, tmp_path):
    mill(write_jsonl(tmp_path / "in.jsonl", ["Hi."]), format="tfrecord", seq_len=8, files=2, name="pretrain.v2")
    path, spare = files(tmp_path / "out")
    assert (path.name, spare.stat().st_size) == ("pretrain.v2-00000.tfrecord", 0)
    good = path.read_bytes()
    for at in range(len(good)):
        path.write_bytes(good[:at] + bytes([good[at] ^ 0x81]) + good[at + 1 :])
        with pytest.raises(TokenmillError, match=path.name):
            list(own_readers(tmp_path / "out")[0].chunks())
