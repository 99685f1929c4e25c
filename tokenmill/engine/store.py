"""The token store: one file for each tokenized shard, named by its content and settings."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from tokenmill.engine.arrays import Array, gather_into, offsets_of
from tokenmill.engine.blockfile import BlockFile, BlockWriter
from tokenmill.engine.documents import ORIGIN, Documents
from tokenmill.engine.errors import StartOver
from tokenmill.engine.files import atomic_file, checksum
from tokenmill.engine.job import Job

VERSION = 1
"""Part of every cache key. Raise it when the layout or the meaning of anything in the cache changes."""
SCRATCH = "scratch-"
"""Starts the key of an entry that serves one build only, and goes when that is committed."""
# Few enough to be copied while checking them has left them in the processor's cache.
_TOKENS_AT_A_TIME = 1 << 21


def store_folder(job: Job) -> Path:
    return job.folders.cache / "store"


def path_of(job: Job, key: str) -> Path:
    if key.startswith(SCRATCH):
        return job.folders.staging / "order" / key
    return store_folder(job) / key[:2] / key


@contextmanager
def _new_file(job: Job, key: str) -> Iterator[BlockWriter]:
    with atomic_file(path_of(job, key)) as file:
        yield BlockWriter(file, key)


class EntryWriter:
    def __init__(self, job: Job, blocks: BlockWriter) -> None:
        self._dtype = job.dtype
        self._blocks = blocks
        self._documents: list[Documents] = []
        self._masks: list[Array] = []
        self.details: Any = None
        """A small record to keep with the entry."""
        self.attachment = b""
        """Bytes to keep with the entry, which only `Entry.attachment` reads."""
        self.arrays: dict[str, Array] = {}
        """Further arrays to keep with the entry, by name."""
        blocks.append("tokens")

    def add(self, documents: Documents, tokens: Array, mask: Array | None = None) -> None:
        self._blocks.append("tokens", tokens.astype(self._dtype, copy=False))
        # A copy without the cached offsets, which would triple the memory held.
        self._documents.append(Documents(documents.origins, documents.hashes, documents.units, documents.unit_lengths))
        if mask is not None:
            self._masks.append(mask)

    def _finish(self) -> None:
        for name, dtype in {
            "origins": ORIGIN,
            "hashes": "<u8",
            "units": "<u4",
            "unit_lengths": "<u4",
        }.items():
            self._blocks.append(name, *(getattr(part, name).astype(dtype, copy=False) for part in self._documents))
        if self._masks:
            self._blocks.append("mask", np.packbits(np.concatenate(self._masks)))
        for name, array in {"attachment": np.frombuffer(self.attachment, np.uint8), **self.arrays}.items():
            self._blocks.append(name, array)
        self._blocks.finish(self.details)


@contextmanager
def new_entry(job: Job, key: str) -> Iterator[EntryWriter]:
    """Write an entry, which appears only if the block ends without an error."""
    with _new_file(job, key) as blocks:
        writer = EntryWriter(job, blocks)
        yield writer
        writer._finish()


class Entry(BlockFile):
    def __init__(self, job: Job, key: str) -> None:
        super().__init__(path_of(job, key))
        self._dtype = job.dtype
        self._columns = len(job.recipe.columns)

    @cached_property
    def documents(self) -> Documents:
        return Documents(
            self.array("origins", ORIGIN),
            self.array("hashes", "<u8").reshape(-1, 2),
            self.array("units", "<u4").reshape(-1, self._columns),
            self.array("unit_lengths", "<u4"),
        )

    @property
    def attachment(self) -> bytes:
        return self.array("attachment", np.uint8).tobytes()

    def read_tokens(self, out: Array, starts: Array, lengths: Array) -> None:
        targets = offsets_of(lengths)
        cuts = np.flatnonzero(np.diff(targets[:-1] // _TOKENS_AT_A_TIME, prepend=-1)).tolist()
        for first, stop in pairwise([*cuts, len(lengths)]):
            spans = starts[first:stop], lengths[first:stop]
            gather_into(out[targets[first] : targets[stop]], self.array("tokens", self._dtype, spans), *spans)
            self.release()

    def read_mask(self, out: Array, starts: Array, lengths: Array) -> None:
        """The loss mask of the same spans, as one uint8 a token."""
        gather_into(out, np.unpackbits(self.array("mask", np.uint8)), starts, lengths)


def save_array(job: Job, array: Array) -> str:
    """Keep an array in the store, and return its key."""
    key = checksum(np.ascontiguousarray(array).view(np.uint8))
    # Writing an intact one again would change its stamp, and so outdate the results that share it.
    if not is_intact(job, key):
        with _new_file(job, key) as blocks:
            blocks.append("array", array)
            blocks.finish()
    return key


def load_array(job: Job, key: str, dtype: Any) -> Array:
    return BlockFile(path_of(job, key)).array("array", dtype)


def is_intact(job: Job, key: str) -> bool:
    """Read the whole file, and remove it if it is damaged."""
    try:
        BlockFile(path_of(job, key)).check_all()
    except StartOver:
        return False
    return True
