"""Batches of PyTorch tensors."""

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tokenmill.engine.core.errors import TokenmillError, import_extra
from tokenmill.loaders.examples import Example, TokenDataset, check_ranks, stack


def collate(dataset: TokenDataset) -> Callable[[Sequence[Example]], dict[str, Any]]:
    """A `collate_fn` that pads the data set's examples into tensors."""
    return functools.partial(_tensors, dataset.fillers)


def _tensors(fillers: Mapping[str, int], examples: Sequence[Example]) -> dict[str, Any]:
    torch = import_extra("torch", "torch")
    return {name: torch.from_numpy(table) for name, table in stack(examples, fillers).items()}


def torch_loader(
    folder: str | os.PathLike[str],
    split: str = "train",
    *,
    batch_size: int,
    seq_len: int | None = None,
    separate_documents: bool = False,
    shuffle: bool | None = None,
    seed: int = 0,
    rank: int | None = None,
    world_size: int | None = None,
    **options: Any,
) -> Any:
    """A `DataLoader` over this rank's rows, which takes the further `options`.

    Ranks come from `torch.distributed` unless given. They get disjoint rows, and equally many. The training split is
    shuffled by default; call `loader.sampler.set_epoch(n)` for a new order.
    """
    torch = import_extra("torch", "torch")
    dataset = TokenDataset(folder, split, seq_len=seq_len, separate_documents=separate_documents)
    if rank is None and world_size is None:
        joined = torch.distributed.is_available() and torch.distributed.is_initialized()
        rank, world_size = (torch.distributed.get_rank(), torch.distributed.get_world_size()) if joined else (0, 1)
    if rank is None or world_size is None:
        raise TokenmillError("Give both rank and world_size, or neither.")
    check_ranks(len(dataset), rank, world_size)
    shuffle = split == "train" if shuffle is None else shuffle
    # Without drop_last, the sampler evens the ranks out by repeating rows.
    sampler = torch.utils.data.DistributedSampler(dataset, world_size, rank, shuffle, seed, drop_last=True)
    options.setdefault("collate_fn", collate(dataset))
    return torch.utils.data.DataLoader(dataset, batch_size, sampler=sampler, **options)
