"""ExtremeBERT's shard_data.py."""

import argparse
import glob
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tokenmill.compat.common import boolean, drop_in_recipe, run, source_of
from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.recipe import Recipe


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "tokenmill compat shard-data", description="Takes the options of ExtremeBERT's shard_data.py."
    )
    add = parser.add_argument
    dataset_help = "a Hub data set and its configuration, or `custom` and a folder of .txt files; repeatable"
    add("--dataset", nargs=2, action="append", required=True, metavar=("NAME", "CONFIG"), help=dataset_help)
    add("--output_dir", required=True, help="for training{i}.txt and test{i}.txt")
    add("--num_train_shards", type=int, default=256)
    add("--num_test_shards", type=int, default=256)
    add("--frac_test", type=float, default=0.1, help="the share of documents held out")
    add("--huggingface_cache_dir", help="where Hub data sets are kept")
    add("--language", default="en", help="whose rules split sentences")
    add("--splitter", choices=["punkt", "sentencex"], default="punkt")
    add("--cluster", help="the address of a Dask scheduler, to work on several machines")
    add_ignored = parser.add_argument_group("accepted, but they change nothing").add_argument
    add_ignored("--max_memory", type=float)
    add_ignored("--n_machine", type=int, help="the first machine does the work, and the others wait for it")
    for flag in ("--master", "--verbose"):
        add_ignored(flag, type=boolean, nargs="?")
    return parser


def recipe_of(arguments: argparse.Namespace) -> Recipe:
    return drop_in_recipe(
        arguments.output_dir,
        "training",
        sources=[_source(*dataset) for dataset in arguments.dataset],
        hub_cache_dir=arguments.huggingface_cache_dir,
        format="sentences",
        splitter=arguments.splitter,
        language=arguments.language,
        test=arguments.frac_test,
        files=arguments.num_train_shards,
        held_out_files=arguments.num_test_shards if arguments.frac_test else None,
        file_pattern="training{i}.txt",
        held_out_pattern="test{i}.txt",
        cluster=arguments.cluster,
    )


def _source(name: str, config: str) -> dict[str, Any]:
    if name != "custom":
        return source_of(name, config)
    folder = Path(config).expanduser()
    if not folder.is_dir():
        raise TokenmillError(f"--dataset custom needs a folder of .txt files, and there is none at {config}.")
    return {"path": str(Path(glob.escape(str(folder)), "*.txt")), "text_unit": "block", "split": "all"}


def main(words: Sequence[str]) -> None:
    run(recipe_of(parser().parse_args(words)))
