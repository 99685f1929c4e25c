"""ModelOpt's megatron_preprocess_data, and Megatron-LM's tools/preprocess_data.py."""

import argparse
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tokenmill.compat.common import PathLike, drop_in_recipe, run, usable_workers
from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.recipe import Recipe

# With the Hub's copy of the vocabulary that Megatron-LM fetches if it is given none.
_VOCABULARIES = {
    "GPT2BPETokenizer": "megatron-gpt-345m",
    "BertWordPieceLowerCase": "megatron-bert-uncased",
    "BertWordPieceCase": "megatron-bert-cased",
}
_SENTENCEPIECE = ("SentencePieceTokenizer", "GPTSentencePieceTokenizer", "Llama2Tokenizer")
_IGNORED_SWITCHES = (
    *("--keep-sequential-samples", "--find-optimal-num-workers", "--tokenizer-hf-use-fast"),
    "--tokenizer-hf-no-use-fast",
)
_IGNORED_VALUES = (
    *("--partitions", "--log-interval", "--chunk-size", "--max-documents", "--performance-dir", "--vocab-size"),
    *("--padded-vocab-size", "--vocab-extra-ids"),
)


def megatron_preprocess_data(
    input_path: PathLike,
    output_prefix: PathLike,
    tokenizer_name_or_path: PathLike,
    json_keys: Sequence[str] = ("text",),
    append_eod: bool = False,
    max_document_length: int | None = None,
    workers: int = 1,
    partitions: int = 1,
    log_interval: int = 1000,
    keep_sequential_samples: bool = False,
) -> None:
    """Write {output_prefix}_{key}_document.bin and .idx for each key of a JSON Lines file, glob or folder.

    Documents always keep their order, so the last three arguments change nothing.
    """
    options = {"tokenizer": tokenizer_name_or_path, "eos": append_eod, "truncate_chars": max_document_length}
    run(_recipe(input_path, output_prefix, json_keys, workers, options))


def _recipe(source: PathLike, prefix: PathLike, keys: Sequence[str], workers: int, options: dict[str, Any]) -> Recipe:
    folder, name = os.path.split(prefix)
    if name in ("", ".", ".."):
        raise TokenmillError(
            f"The output prefix must end in the start of a file's name, such as {Path(prefix, 'data')}."
        )
    # The originals read JSON Lines whatever a file is called.
    says_its_format = Path(source).is_dir() or Path(source).suffix in (".parquet", ".arrow")
    reading = {"sources": source, "field": keys, "input_format": None if says_its_format else "jsonl"}
    # The originals read all that a glob matches. They take no folder, so there a test split stays out, as in `build`.
    reading["split"] = None if Path(source).is_dir() else "all"
    return drop_in_recipe(folder, name, **reading, keep_blank="all", workers=usable_workers(workers), **options)


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "tokenmill compat megatron", description="Takes the flags of Megatron-LM's tools/preprocess_data.py."
    )
    add = parser.add_argument
    add("--input", required=True, help="a JSON Lines file, plain or compressed, or a glob or folder of them")
    add("--output-prefix", required=True, help="the files are {prefix}_{key}_document.bin and .idx")
    add("--json-keys", nargs="+", default=["text"], help="the keys to encode, each into files of its own")
    add("--append-eod", action="store_true", help="end each document in the tokenizer's EOS")
    add("--split-sentences", action="store_true", help="write a sequence for each sentence that Punkt finds")
    add("--keep-newlines", action="store_true", help="keep the whitespace after each sentence")
    add("--lang", default="english", help="the language of Punkt's model")
    add("--workers", type=int, help="by default, and at most, the usable cores")
    add("--tokenizer-type", required=True, choices=["HuggingFaceTokenizer", *_SENTENCEPIECE, *_VOCABULARIES])
    add("--tokenizer-model", help="a Hub id, a folder or a SentencePiece model")
    add("--vocab-file", help="a GPT-2 vocab.json or a BERT vocab.txt")
    add("--merge-file", help="a GPT-2 merges.txt")
    add("--trust-remote-code", action="store_true", help="let a tokenizer run the code that comes with it")
    add("--tokenizer-sentencepiece-legacy", action="store_true", help=argparse.SUPPRESS)
    add("--legacy-tokenizer", action="store_true", help="encode as Megatron-LM's older tokenizer classes do")
    for flag, wanted in (("include", True), ("no-include", False)):
        text = f"{'keep' if wanted else 'leave out'} the ids that the tokenizer puts around a text"
        add(f"--tokenizer-hf-{flag}-special-tokens", dest="framed", action="store_const", const=wanted, help=text)
    ignored = parser.add_argument_group("accepted, but they change nothing")
    for flag in _IGNORED_SWITCHES:
        ignored.add_argument(flag, action="store_true")
    for flag in _IGNORED_VALUES:
        ignored.add_argument(flag, metavar="X")
    ignored.add_argument("--workers-to-check", nargs="+", metavar="N")
    ignored.add_argument("--dataset-impl", choices=["mmap"])
    return parser


def recipe_of(arguments: argparse.Namespace) -> Recipe:
    options = _tokenizer_options(arguments) | {"eos": arguments.append_eod}
    if arguments.split_sentences:
        options |= {"split_sentences": True, "splitter": "punkt", "language": arguments.lang}
        options |= {"sentence_spaces": "after" if arguments.keep_newlines else "none", "frame_sentences": True}
    else:
        options["sentence_lists"] = True
    return _recipe(arguments.input, arguments.output_prefix, arguments.json_keys, arguments.workers, options)


def _tokenizer_options(arguments: argparse.Namespace) -> dict[str, Any]:
    kind, legacy = arguments.tokenizer_type, arguments.legacy_tokenizer
    if kind in _VOCABULARIES:
        return _vocabulary_options(arguments) | {"special_tokens": "text" if legacy else "parse"}
    if not arguments.tokenizer_model:
        raise TokenmillError(f"--tokenizer-type {kind} needs --tokenizer-model.")
    if kind == "HuggingFaceTokenizer":
        if arguments.vocab_file or arguments.merge_file:
            raise TokenmillError(f"{kind} takes its vocabulary from --tokenizer-model. Leave the other files out.")
        return {
            "tokenizer": arguments.tokenizer_model,
            "add_special_tokens": arguments.framed is not False,
            "trust_remote_code": arguments.trust_remote_code,
            "bos": False,
        }
    if legacy and kind == "SentencePieceTokenizer":
        raise TokenmillError(
            "The older SentencePieceTokenizer adds tokens such as <EOD> to its model, which tokenmill does not. "
            "Use GPTSentencePieceTokenizer, both here and for training."
        )
    return {"tokenizer": arguments.tokenizer_model, "bos": legacy and kind == "Llama2Tokenizer"}


def _vocabulary_options(arguments: argparse.Namespace) -> dict[str, Any]:
    kind, vocabulary = arguments.tokenizer_type, arguments.vocab_file
    # Megatron's BERT puts CLS and SEP around its own samples, so they are left out of the data unless asked for.
    options = {"tokenizer": vocabulary or _VOCABULARIES[kind], "add_special_tokens": arguments.framed is True}
    if kind != "GPT2BPETokenizer":
        return options | {"lowercase": kind == "BertWordPieceLowerCase" if vocabulary else None}
    if bool(vocabulary) != bool(arguments.merge_file):
        raise TokenmillError(f"--tokenizer-type {kind} needs both --vocab-file and --merge-file.")
    return options | {"merges": arguments.merge_file}


def main(words: Sequence[str]) -> None:
    run(recipe_of(parser().parse_args(words)))
