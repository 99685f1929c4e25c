"""What the key of a shard's tokens depends on."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers.reference_tokenizers import job_for, resolve, sentencepiece_model
from tokenmill.engine.encode.settings import TokenizeSettings
from tokenmill.engine.encode.shard import HashSums

SENTENCES = {"split_sentences": True}
DROPOUT = {"bpe_dropout": 0.1}


def key(**options):
    job = job_for(sentencepiece_model("nemo-bpe"), **{"engine": "reference", "format": "arrow", **options})
    return TokenizeSettings.of(replace(job, tokenizers=resolve(job))).identity


@pytest.mark.parametrize(
    ("base", "change"),
    [
        ({}, {"shuffle": True, "seed": 7}),
        ({}, {"validation": 0.1, "split_seed": 3}),
        ({}, {"seq_len": 64, "pack": "chunk"}),
        ({}, {"format": "megatron"}),
        ({}, {"pad_token": "<s>"}),
        ({}, {"on_bad_record": "skip"}),
        ({}, {"field": "body"}),
        ({}, {"bpe_dropout": 0.0, "dropout_seed": 5}),
        ({"eos": False}, {"eos_token": "<s>"}),
        (SENTENCES | {"format": "megatron"}, {"bos": True, "eos_token": "<s>"}),
        (DROPOUT, {"split_seed": 3}),
    ],
    ids=str,
)
def test_what_tokenizing_does_not_read_is_not_in_its_key(base, change):
    assert key(**base) == key(**base | change)


def test_whatever_changes_the_ids_changes_the_key():
    changes = [
        {},
        {"eos": False},
        {"eos_token": "<s>"},
        {"bos": True},
        {"right_to_left": True},
        {"special_tokens": "parse"},
        {"keep_blank": "all"},
        {"format": "megatron", "sentence_lists": True},
        {"format": "megatron", **SENTENCES},
        {"format": "megatron", "language": "de", **SENTENCES},
        {"format": "megatron", "sentence_spaces": "none", **SENTENCES},
        DROPOUT,
        DROPOUT | {"dropout_seed": 1},
        DROPOUT | {"test": 0.1},
        DROPOUT | {"test": 0.1, "split_seed": 1},
    ]
    assert len({key(**change) for change in changes}) == len(changes)


@given(st.lists(st.lists(st.integers(0, 2**64 - 1))))
def test_hash_sums_do_not_depend_on_the_shards(shards):
    hashes = [value for shard in shards for value in shard]
    weighted = sum(position * value for position, value in enumerate(hashes, 1))
    found = sum((HashSums.of(np.array(shard, np.uint64)) for shard in shards), HashSums())
    assert found == HashSums(len(hashes), sum(hashes) % 2**64, weighted % 2**64)


def test_the_drivers_load_no_tokenizer_library():
    program = (
        "import sys, tokenmill.engine.pipeline.build\n"
        "heavy = {'numba', 'tokenizers', 'sentencepiece', 'transformers', 'huggingface_hub', 'nltk', 'sentencex'}\n"
        "sys.exit(' '.join(heavy & set(sys.modules)) or None)"
    )
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=False)
    assert (result.returncode, result.stderr) == (0, "")
