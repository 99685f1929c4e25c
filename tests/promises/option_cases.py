"""For each option of `Recipe`: a recipe on which it has an effect, and another value for it.

Inputs are those of compatibility/inputs.py and of test_every_option.py. HERE is the folder of the test's builds.
"""

from dataclasses import dataclass
from typing import Literal

from tests.compatibility.cases import BERT, CHAT, PAIRS, TARS

HERE = "{here}"


@dataclass(frozen=True)
class Case:
    before: dict
    change: dict
    effect: Literal["changes", "same", "fails"] = "changes"
    """On the files and the ledger."""
    keeps_tokens: bool = False
    """Nothing may be tokenized again."""
    needs: str = ""
    """A fixture. One that has the option's name gives its new value."""


def cases(before, changes, **expected):
    return {option: Case(before, {option: value}, **expected) for option, value in changes.items()}


TEXT = {"sources": "texts.jsonl"}
TWO = {"sources": ["texts.jsonl", "news.jsonl"]}
TRIPLES = {"sources": "triples.jsonl", "field": "de", "target": "en"}
BPE = TEXT | {"tokenizer": "bpe"}
PIECES = TRIPLES | {"tokenizer": "pieces.model"}
ROWS = BPE | {"format": "arrow", "pack": "chunk", "seq_len": 64}
BERT_ROWS = TEXT | {"format": "arrow", "pack": "bert", "seq_len": 64}
SENTENCES = BPE | {"split_sentences": True}
HELD_OUT = TEXT | {"validation": 0.2, "test": 0.2}
HUB = {"sources": "hf://datasets/org/corpus", "config": "one", "hub_cache_dir": f"{HERE}/hub"}
TRAINED = TRIPLES | {"tokenizer": None, "vocab_size": 400}
SHARED_CACHE = TEXT | {"cache_dir": f"{HERE}/cache"}

INPUT = {
    **cases(TEXT, {"sources": "news.jsonl", "keep_blank": "whitespace"}),
    **cases(TRIPLES, {"field": "other", "target": "other"}),
    **cases({"sources": "mixed.jsonl", "on_bad_record": "skip"}, {"sentence_lists": True}),
    **cases({"sources": "mixed.jsonl", "on_bad_record": "skip"}, {"on_bad_record": "fail"}, effect="fails"),
    **cases(TEXT | {"input_format": "jsonl"}, {"input_format": "text"}),
    **cases({"sources": "plain.txt", "text_unit": "line"}, {"text_unit": "block"}),
    **cases(
        {"sources": "quoted.tsv", "encoding": "cp1252", "quoting": "csv", "column_names": ["id", "text"]},
        {"encoding": "mac_roman", "quoting": "none", "column_names": ["text", "id"]},
    ),
    **cases(HUB, {"config": "two", "revision": "old"}, needs="hub"),
    **cases(HUB, {"hub_cache_dir": f"{HERE}/other-hub"}, effect="same", needs="hub"),
    **cases({"sources": "splits"}, {"split": ["test"], "keep_splits": True}),
    **cases(TEXT | {"limit": 20}, {"streaming": True, "limit": 30}),
    **cases({"sources": "arriving", "settle": "24h"}, {"settle": None}),
    **cases(TEXT | {"truncate_chars": 100}, {"truncate_chars": 90}),
    **cases(TEXT | {"min_chars": 50, "max_chars": 400}, {"min_chars": 100, "max_chars": 300}),
    **cases(TEXT | {"subsample": 0.5}, {"subsample": 0.7, "subsample_seed": 1}),
    **cases(
        {"sources": "splits", "keep_splits": True, "sample_size": 30, "held_out_sample_size": 8},
        {"sample_size": 20, "held_out_sample_size": 5},
    ),
}

TOKENIZING = {
    **cases(TEXT, {"tokenizer": "bpe", "bos": True, "eos": False, "right_to_left": True}),
    **cases(BPE, {"add_special_tokens": False, "eos_token": "<|im_end|>", "special_tokens": "parse"}),
    **cases(BPE, {"engine": "reference", "trust_remote_code": True}, effect="same"),
    **cases(ROWS, {"pad_token": "<s>"}),
    **cases(TEXT | {"tokenizer": "vocab.json", "merges": "merges.txt"}, {"merges": "fewer-merges.txt"}),
    **cases(TEXT | BERT, {"lowercase": False}),
    **cases(PIECES, {"target_tokenizer": "bpe", "target_right_to_left": True}),
    **cases(PIECES, {"sentencepiece_legacy": True, "target_sentencepiece_legacy": True}),
    **cases(
        PIECES | {"bpe_dropout": 0.1, "target_bpe_dropout": 0.1},
        {"bpe_dropout": 0.3, "target_bpe_dropout": 0.3, "dropout_seed": 1},
    ),
}

OUTPUT = {
    **cases(TEXT, {"format": "nanogpt", "flat": True}, keeps_tokens=True),
    **cases(ROWS, {"pack": "concat", "seq_len": 48, "pad": False, "torch_format": True}, keeps_tokens=True),
    **cases(ROWS, dict.fromkeys(["special_tokens_mask", "token_type_ids", "position_ids"], True), keeps_tokens=True),
    **cases(
        HELD_OUT | {"format": "parquet", "files": 2},
        {"files": 3, "held_out_files": 1, "file_pattern": "a{i}.parquet", "held_out_pattern": "b{i}.parquet"},
        keeps_tokens=True,
    ),
    **cases(CHAT | {"seq_len": 256}, {"overlong": "truncate", "pad_to_multiple": 8}, keeps_tokens=True),
    **cases(BPE, {"split_sentences": True}),
    **cases(SENTENCES, {"frame_sentences": True, "sentence_spaces": "none", "language": "de"}),
    **cases(SENTENCES | {"splitter": "punkt"}, {"splitter": "sentencex", "train_punkt": True}, needs="punkt"),
    **cases(BERT_ROWS, {"double_sep": True, "constant_segment_ids": True, "short_rows": 0.9}, keeps_tokens=True),
    **cases(
        TARS | {"batches_per_tar": 20},
        {"tokens_in_batch": 2048, "batches_per_tar": 10, "world_size": 7},
        keeps_tokens=True,
    ),
}

SHAPING = {
    **cases(HELD_OUT, {"validation": 0.3, "test": 0.3, "split_seed": 1}, keeps_tokens=True),
    **cases(TEXT | {"min_tokens": 50, "max_tokens": 400}, {"min_tokens": 100, "max_tokens": 300}, keeps_tokens=True),
    **cases(PAIRS | {"max_length_ratio": 3}, {"max_length_ratio": 2}, keeps_tokens=True),
    **cases(TEXT, {"dedup": True, "shuffle": True}, keeps_tokens=True),
    **cases(
        TWO | {"weight": [1, 1], "max_epochs": 2},
        {"weight": [1, 2], "token_budget": 30_000, "max_epochs": 3},
        keeps_tokens=True,
    ),
    **cases(TWO | {"weight": [1, 1]}, {"separate_sources": True}, keeps_tokens=True),
    **cases(BERT_ROWS | TWO | {"token_budget": 30_000, "shuffle": True}, {"seed": 1}, keeps_tokens=True),
}

CONVERSATIONS = {
    **cases(CHAT | {"sources": "both.jsonl", "chat": False}, {"chat": True}),
    **cases(CHAT | {"chat_template": "dated.jinja", "chat_date": "2030-01-01"}, {"chat_date": "2030-01-02"}),
    **cases(CHAT, {"chat_template": "tagged.jinja", "train_on": "last"}),
}

TRAINING = {
    **cases(
        TRAINED,
        {
            "vocab_size": 380,
            "shared_tokenizer": False,
            "model_type": "unigram",
            "coverage": 0.98,
            "control_symbol": ["<de>"],
            "user_symbol": ["Rad"],
            "byte_fallback": False,
            "split_digits": True,
            "split_by_whitespace": False,
            "normalize": True,
        },
    ),
    **cases(TRAINED | {"shared_tokenizer": False, "target_vocab_size": 400}, {"target_vocab_size": 380}),
    **cases(TRAINED | {"training_sample": 150}, {"training_sample": 120, "training_seed": 1}),
}

_ELSEWHERE = {"out": f"{HERE}/elsewhere"}
RUNNING = {
    **cases(TEXT, {"workers": 3, "wait": True, "work_dir": f"{HERE}/work"}, effect="same", keeps_tokens=True),
    **cases(TEXT | {"shard_size": "8kB"}, {"shard_size": "5kB"}, effect="same"),
    **cases(SHARED_CACHE, {"cache_dir": f"{HERE}/other-cache"}, effect="same"),
    **cases(SHARED_CACHE, _ELSEWHERE, effect="same", keeps_tokens=True),
    **cases(TEXT, {"secret": None}, effect="same", keeps_tokens=True, needs="secret"),
    **cases(TEXT, {"cluster": None}, effect="same", keeps_tokens=True, needs="cluster"),
    # A folder refuses another name or manifest, so these builds meet in a shared cache.
    "name": Case(SHARED_CACHE, {"name": "other", **_ELSEWHERE}, keeps_tokens=True),
    "manifest_dir": Case(SHARED_CACHE, {"manifest_dir": f"{HERE}/manifest", **_ELSEWHERE}, keeps_tokens=True),
}

CASES = INPUT | TOKENIZING | OUTPUT | SHAPING | CONVERSATIONS | TRAINING | RUNNING
