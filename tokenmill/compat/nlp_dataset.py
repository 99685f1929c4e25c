"""NLPDataset: a data set's train and test splits as rows of tokens, for torch."""

import json
import os
import random
import re
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tokenmill.compat.common import PathLike, run, saved_tokenizer, source_of, usable_workers, user_cache
from tokenmill.engine.core.errors import TokenmillError, import_extra
from tokenmill.engine.core.files import key_of
from tokenmill.engine.recipe import Recipe
from tokenmill.engine.recipe.job import PRIVATE_FOLDER, Folders, Job
from tokenmill.engine.recipe.loading import make_recipe
from tokenmill.engine.sources.listing.source import splits_of
from tokenmill.engine.storage.manifest import MANIFEST, read_manifest

_SUBSAMPLED = re.compile(r"(^|/)(c4|openwebtext|bookcorpus|slimpajama[\w-]*)$", re.IGNORECASE)


class NLPDataset:
    """`datasets` is a DatasetDict of "train" and "test", in torch's format.

    `dataset_name` is one of the original's names, a Hub id, or any source. The rows are kept in $TOKENMILL_CACHE or
    the user's cache folder, so the same arguments tokenize nothing again.
    """

    def __init__(
        self,
        dataset_name: PathLike,
        tokenizer: Any,
        max_length: int,
        combine_documents: bool,
        logging_level: int = 0,
        subsample_size: int = 1_000_000,
        sampler_seed: int = 43,
        include_other_cols: bool = False,
        num_proc: int | None = None,
    ) -> None:
        import_extra("torch", "torch")
        self.tokenizer, self.max_length, self._progress = tokenizer, max_length, logging_level > 0
        name, cache = os.fspath(dataset_name), user_cache()
        options = {
            "sources": source_of(name),
            "tokenizer": saved_tokenizer(tokenizer),
            "special_tokens": "parse",
            "keep_blank": "whitespace",
            "format": "arrow",
            "seq_len": max_length,
            # Combined documents need something between them.
            **({"pack": "concat"} if combine_documents else {"pack": "chunk", "pad": False, "eos": False}),
            "special_tokens_mask": True,
            "torch_format": True,
            "token_type_ids": "token_type_ids" in getattr(tokenizer, "model_input_names", ()),
            "split_seed": sampler_seed,
            "subsample_seed": sampler_seed,
        }
        store = os.environ.get("TOKENMILL_CACHE") or cache
        running = {"out": cache, "cache_dir": store, "wait": True, "workers": usable_workers(num_proc)}
        options |= _splits(make_recipe(options | running), subsample_size if _SUBSAMPLED.search(name) else None)
        where = os.path.abspath(name) if os.path.exists(name) else ""  # noqa: PTH100, PTH110 - it may be a URL
        self._recipe = make_recipe(options | running | {"out": cache / "compat" / "rows" / key_of(options, where)})
        run(self._recipe, progress=self._progress)
        self.datasets = self.load_dataset(self._recipe.out)

    def save_datasets(self, dataset_dir: PathLike) -> None:
        """Build the same rows into a folder, from the stored tokens. One that holds an older build is updated."""
        run(self._recipe.model_copy(update={"out": os.fspath(dataset_dir)}), progress=self._progress)

    @staticmethod
    def is_dataset_processed(dataset_dir: PathLike) -> bool:
        """Whether a folder holds a whole data set, saved by this class or by the original."""
        folder = Path(dataset_dir)
        if (folder / PRIVATE_FOLDER).exists() and not (folder / MANIFEST).exists():
            return False
        try:
            splits = json.loads((folder / "dataset_dict.json").read_bytes())["splits"]
            states = {split: json.loads((folder / split / "state.json").read_bytes()) for split in splits}
            files = [folder / split / file["filename"] for split in splits for file in states[split]["_data_files"]]
        except (OSError, ValueError, KeyError, TypeError):
            return False
        return bool(files) and all(map(Path.is_file, files))

    @staticmethod
    def load_dataset(dataset_dir: PathLike) -> Any:
        """The DatasetDict in a folder, or None if it holds no whole one."""
        from datasets import load_from_disk

        if not NLPDataset.is_dataset_processed(dataset_dir):
            return None
        return load_from_disk(os.fspath(dataset_dir))


def _splits(recipe: Recipe, sample_size: int | None) -> dict[str, Any]:
    """The source's own test split, or else a tenth of its training split."""
    if "test" in splits_of(Job(recipe, Folders.of(recipe)), 0):
        sizes = {"sample_size": sample_size, "held_out_sample_size": max(sample_size // 10, 1)} if sample_size else {}
        return {"keep_splits": True, "split": ["train", "test"], **sizes}
    # The sample is drawn first, so it must hold both splits.
    return {"sample_size": sample_size + sample_size // 10, "test": 1 / 11} if sample_size else {"test": 0.1}


def _seed_worker(worker: int) -> None:
    import torch

    seed = torch.initial_seed() % 2**32
    random.seed(seed)
    np.random.seed(seed)


def _pad_id(dataset: Any) -> int:
    """That of the build which the rows come from. Others get 0, which the attention mask hides as well."""
    for file in getattr(dataset, "cache_files", [])[:1]:
        with suppress(TokenmillError):
            return read_manifest(Path(file["filename"]).parents[1]).tokenizers[0].pad or 0
    return 0


def _collate(fillers: dict[str, int], rows: list[Any]) -> Any:
    """As torch's own, but pads each column of tokens to its longest row."""
    import torch

    def stacked(name: str, values: list[Any]) -> Any:
        if torch.is_tensor(values[0]) and values[0].ndim:
            return torch.nn.utils.rnn.pad_sequence(values, batch_first=True, padding_value=fillers.get(name, 0))
        return torch.utils.data.default_collate(values)

    if not isinstance(rows[0], dict):
        return torch.utils.data.default_collate(rows)
    return {name: stacked(name, [row[name] for row in rows]) for name in rows[0]}


def get_dataloader(
    dataset: Any,
    batch_size: int,
    num_workers: int = 8,
    drop_last: bool = False,
    pin_loader_memory: bool = False,
    generator: Any = None,
) -> Any:
    """A DataLoader with seeded workers and padded batches, which in a process group gives each rank its own rows."""
    torch = import_extra("torch", "torch")
    in_group = torch.distributed.is_available() and torch.distributed.is_initialized()
    return torch.utils.data.DataLoader(
        dataset,
        batch_size,
        sampler=torch.utils.data.DistributedSampler(dataset, drop_last=True) if in_group else None,
        collate_fn=partial(_collate, {"input_ids": _pad_id(dataset), "special_tokens_mask": 1, "labels": -100}),
        num_workers=num_workers,
        pin_memory=pin_loader_memory,
        drop_last=drop_last,
        worker_init_fn=_seed_worker,
        generator=generator,
    )
