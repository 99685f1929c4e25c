"""CamemBERTv2's builder of pretraining TFRecords."""

import argparse
import re
from collections.abc import Sequence
from pathlib import Path

from tokenmill.compat.common import boolean, drop_in_recipe, run, source_of, tell, usable_workers
from tokenmill.engine.recipe import Recipe
from tokenmill.engine.recipe.languages import PUNKT_NAMES
from tokenmill.engine.storage.manifest_dirs import manifest_dir_beside


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "tokenmill compat camembert", description="Takes the options of CamemBERTv2's TFRecord builder."
    )
    add = parser.add_argument
    add("--dataset_name", required=True, help="a Hub data set, or a local file or folder")
    add("--dataset_config")
    add("--dataset_text_field", default="text")
    add("--output_dir", required=True)
    add("--cache_dir", help="where Hub data sets are kept")
    add("--output_filename", default="pretrain_data", help="the files are {this}-00000.tfrecord and so on")
    add("--n_training_shards", type=int, default=100)
    add("--n_processes", type=int, default=8)
    add("--tokenizer_path", required=True)
    add("--max_seq_length", type=int, default=512)
    add("--streaming", type=boolean, nargs="?", const=True, default=False)
    add("--double_sep", action="store_true", help="two separators between the segments")
    add("--constant_segment_ids", action="store_true", help="for models with one segment type")
    add("--language", help="whose rules split sentences; by default the one that --dataset_config names, or en")
    add("--splitter", choices=["punkt", "sentencex"], default="punkt")
    return parser


def recipe_of(arguments: argparse.Namespace) -> Recipe:
    out, name = Path(arguments.output_dir).expanduser().resolve(), arguments.output_filename
    config = arguments.dataset_config
    if arguments.dataset_name == "olm/wikipedia":
        config = arguments.language or "fr"  # Its own configuration was only a date.
    return drop_in_recipe(
        out,
        name,
        manifest_dir=manifest_dir_beside(out, name),
        sources=source_of(arguments.dataset_name, config),
        field=arguments.dataset_text_field,
        hub_cache_dir=arguments.cache_dir,
        streaming=arguments.streaming,
        tokenizer=arguments.tokenizer_path,
        format="tfrecord",
        seq_len=arguments.max_seq_length,
        double_sep=arguments.double_sep,
        constant_segment_ids=arguments.constant_segment_ids,
        splitter=arguments.splitter,
        language=arguments.language or _language_of(config),
        files=arguments.n_training_shards,
        # The original deals examples out over the files, and its trainer hardly shuffles.
        shuffle=True,
        seed=42,
        workers=usable_workers(arguments.n_processes),
    )


def _language_of(config: str | None) -> str:
    if (named := re.split("[._-]", config or "")[-1]) in PUNKT_NAMES:
        return named
    tell("Sentences are split by English rules. For French text, add --language fr.")
    return "en"


def main(words: Sequence[str]) -> None:
    run(recipe_of(parser().parse_args(words)))
