"""A `tf.data` pipeline."""

import itertools
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from tokenmill.engine.core.errors import import_extra
from tokenmill.engine.recipe.specs import format_spec
from tokenmill.loaders.examples import Example, TokenDataset, check_ranks, stack

_SHUFFLED_TOKENS = 1 << 25


def tf_dataset(
    folder: str | os.PathLike[str],
    split: str = "train",
    *,
    batch_size: int,
    seq_len: int | None = None,
    separate_documents: bool = False,
    shuffle: bool | None = None,
    seed: int = 0,
    rank: int = 0,
    world_size: int = 1,
) -> Any:
    """One pass over this rank's rows, in batches. Ranks get disjoint rows, and equally many.

    The training split is shuffled by default, anew on each pass. TFRecords keep their own features' names.
    """
    tf = import_extra("tensorflow", "tensorflow")
    dataset = TokenDataset(folder, split, seq_len=seq_len, separate_documents=separate_documents)
    check_ranks(len(dataset), rank, world_size)
    shuffle = split == "train" if shuffle is None else shuffle
    count = len(dataset) // world_size

    if (names := format_spec(dataset.manifest.format["name"]).tf_features) and not separate_documents:
        length = dataset.manifest.recipe["seq_len"]
        paths = [str(dataset.folder / part.files[0]) for part in dataset.parts]
        # Every rank walks the files in one order, so that their shares cannot overlap.
        records = tf.data.Dataset.from_tensor_slices(paths).interleave(tf.data.TFRecordDataset, cycle_length=16)
        records = records.shard(world_size, rank).take(count)
        if shuffle:
            records = records.shuffle(min(count, _SHUFFLED_TOKENS // length), seed)
        features = dict.fromkeys(names, tf.io.FixedLenFeature([length], tf.int64))
        batches = records.batch(batch_size).map(lambda batch: tf.io.parse_example(batch, features), tf.data.AUTOTUNE)
    else:
        passes = itertools.count()

        def generate() -> Iterator[Example]:
            rows = len(dataset)
            order = np.random.default_rng([seed, next(passes)]).permutation(rows) if shuffle else np.arange(rows)
            own_rows = order[rank::world_size][:count]
            for start in range(0, count, batch_size):
                yield stack([dataset[index] for index in own_rows[start : start + batch_size]], dataset.fillers)

        signature = dict.fromkeys(dataset[0], tf.TensorSpec([None, None], tf.int64))
        batches = tf.data.Dataset.from_generator(generate, output_signature=signature)
    return batches.apply(tf.data.experimental.assert_cardinality(-(-count // batch_size))).prefetch(tf.data.AUTOTUNE)
