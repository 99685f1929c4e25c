"""The token store: one file for each tokenized shard, named by its content and settings."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, Any

import numpy as np
from msgspec import Struct

from tokenmill.engine.core.arrays import Array, gather_into, offsets_of
from tokenmill.engine.core.documents import ORIGIN, Documents
from tokenmill.engine.core.errors import StaleStateError
from tokenmill.engine.core.files import atomic_file, checksum, key_of
from tokenmill.engine.core.step import CACHE_VERSION, identity_of
from tokenmill.engine.recipe.settings import Settings
from tokenmill.engine.storage.blockfile import BlockFile, BlockWriter

SCRATCH = "scratch-"
"""Starts the key of an entry that serves one build only, and goes when that is committed."""
# Few enough to be copied while checking them has left them in the processor's cache.
_TOKENS_PER_CHUNK = 1 << 21
MAX_EXTENT_UNITS, MAX_EXTENT_TOKENS = 1 << 20, 1 << 26
_SPILL_SIZE = 16 << 20
_DOCUMENT_ARRAYS: dict[str, Any] = {"origins": ORIGIN, "hashes": "<u8", "units": "<u4", "unit_lengths": "<u4"}


class StoreSettings(Settings, frozen=True):
    """All that it takes to read and write entries."""

    dtype: str
    columns: tuple[str, ...]


def entry_key(content_key: str, tokens_key: str) -> str:
    """Of a shard's tokens, given the key of the settings that tokenize it."""
    return key_of(CACHE_VERSION, content_key, tokens_key)


def scratch_key(*parts: Any) -> str:
    return SCRATCH + key_of(CACHE_VERSION, identity_of(parts))


def store_folder(settings: Settings) -> Path:
    return settings.folders.cache / "store"


def path_of(settings: Settings, key: str) -> Path:
    if key.startswith(SCRATCH):
        return settings.folders.staging / "order" / key
    return store_folder(settings) / key[:2] / key


@contextmanager
def _new_file(settings: Settings, key: str) -> Iterator[BlockWriter]:
    with atomic_file(path_of(settings, key)) as file:
        yield BlockWriter(file, key)


class Extent(Struct, frozen=True, array_like=True):
    """Consecutive documents of an entry, few enough for one task to hold."""

    first_document: int = 0
    first_unit: int = 0
    first_token: int = 0
    documents: int = 0
    units: int = 0
    tokens: int = 0


class EntryWriter:
    """Tokens go straight to the file. The arrays that follow them wait in `spills`, since they have no bound either."""

    def __init__(self, settings: StoreSettings, blocks: BlockWriter, spills: dict[str, IO[bytes]]) -> None:
        self._dtype = settings.dtype
        self._blocks, self._spills = blocks, spills
        self._mask_tail: Array | None = None
        """The last bits of the mask, which do not fill a byte yet."""
        self.extents = [Extent()]
        self.details: Any = None
        """A small record to keep with the entry."""
        self.attachment = b""
        """Bytes to keep with the entry, which only `Entry.attachment` reads."""
        self.arrays: dict[str, Array] = {}
        """Further arrays to keep with the entry, by name."""
        blocks.append("tokens")

    def add(self, documents: Documents, tokens: Array, mask: Array | None = None) -> None:
        self._blocks.append("tokens", tokens.astype(self._dtype, copy=False))
        for name, dtype in _DOCUMENT_ARRAYS.items():
            self._spills[name].write(np.ascontiguousarray(getattr(documents, name), dtype).reshape(-1).view("u1").data)
        if mask is not None:
            bits = mask if self._mask_tail is None else np.concatenate([self._mask_tail, mask])
            whole = len(bits) // 8 * 8
            self._spills["mask"].write(np.packbits(bits[:whole]).data)
            self._mask_tail = bits[whole:].copy()
        self._extend(len(documents), len(documents.unit_lengths), len(tokens))

    def _extend(self, documents: int, units: int, tokens: int) -> None:
        last = self.extents[-1]
        starts = last.first_document, last.first_unit, last.first_token
        grown = Extent(*starts, last.documents + documents, last.units + units, last.tokens + tokens)
        if last.documents and (
            max(grown.documents, grown.units) > MAX_EXTENT_UNITS or grown.tokens > MAX_EXTENT_TOKENS
        ):
            ends = last.first_document + last.documents, last.first_unit + last.units, last.first_token + last.tokens
            self.extents.append(Extent(*ends, documents, units, tokens))
        else:
            self.extents[-1] = grown

    def _finish(self) -> None:
        for name in _DOCUMENT_ARRAYS:
            self._append_spill(name)
        if self._mask_tail is not None:
            self._spills["mask"].write(np.packbits(self._mask_tail).data)
            self._append_spill("mask")
        for name, array in {"attachment": np.frombuffer(self.attachment, np.uint8), **self.arrays}.items():
            self._blocks.append(name, array)
        self._blocks.finish(self.details)

    def _append_spill(self, name: str) -> None:
        self._blocks.append(name)
        self._spills[name].seek(0)
        while chunk := self._spills[name].read(1 << 20):
            self._blocks.append(name, np.frombuffer(chunk, np.uint8))


@contextmanager
def new_entry(settings: StoreSettings, key: str) -> Iterator[EntryWriter]:
    """Write an entry, which appears only if the block ends without an error."""
    with _new_file(settings, key) as blocks, ExitStack() as stack:
        # Beside the entry, since the system's temporary folder may itself be in memory.
        folder = str(path_of(settings, key).parent)
        spills: dict[str, IO[bytes]] = {
            name: stack.enter_context(SpooledTemporaryFile(_SPILL_SIZE, prefix=".", dir=folder))
            for name in (*_DOCUMENT_ARRAYS, "mask")
        }
        writer = EntryWriter(settings, blocks, spills)
        yield writer
        writer._finish()


class Entry(BlockFile):
    def __init__(self, settings: StoreSettings, key: str) -> None:
        super().__init__(path_of(settings, key))
        self._dtype = settings.dtype
        self._columns = len(settings.columns)

    @cached_property
    def documents(self) -> Documents:
        return Documents(
            self.array("origins", ORIGIN),
            self.array("hashes", "<u8").reshape(-1, 2),
            self.array("units", "<u4").reshape(-1, self._columns),
            self.array("unit_lengths", "<u4"),
        )

    def documents_in(self, extent: Extent) -> Documents:
        """Reads no more of the entry than these. Their offsets count from `extent.first_token`."""

        def read(name: str, first: int, count: int, width: int = 1) -> Array:
            spans = np.array([first * width]), np.array([count * width])
            return self.array(name, _DOCUMENT_ARRAYS[name], spans)[first * width :][: count * width]

        rows = extent.first_document, extent.documents
        return Documents(
            read("origins", *rows),
            read("hashes", *rows, 2).reshape(-1, 2),
            read("units", *rows, self._columns).reshape(-1, self._columns),
            read("unit_lengths", extent.first_unit, extent.units),
        )

    @property
    def attachment(self) -> bytes:
        return self.array("attachment", np.uint8).tobytes()

    def read_tokens(self, out: Array, starts: Array, lengths: Array) -> None:
        targets = offsets_of(lengths)
        cuts = np.flatnonzero(np.diff(targets[:-1] // _TOKENS_PER_CHUNK, prepend=-1)).tolist()
        for first, stop in pairwise([*cuts, len(lengths)]):
            spans = starts[first:stop], lengths[first:stop]
            gather_into(out[targets[first] : targets[stop]], self.array("tokens", self._dtype, spans), *spans)
            self.release()

    def read_mask(self, out: Array, starts: Array, lengths: Array) -> None:
        """The loss mask of the same spans, as one uint8 a token."""
        first, stop = int(starts.min()) // 8, (int((starts + lengths).max()) + 7) // 8
        packed = self.array("mask", np.uint8, (np.array([first]), np.array([stop - first])))[first:stop]
        gather_into(out, np.unpackbits(packed), starts - 8 * first, lengths)


def save_array(settings: Settings, array: Array) -> str:
    """Keep an array in the store, and return its key."""
    key = checksum(np.ascontiguousarray(array).view(np.uint8))
    # Writing an intact one again would change its signature, and so outdate the results that share it.
    if not is_intact(settings, key):
        with _new_file(settings, key) as blocks:
            blocks.append("array", array)
            blocks.finish()
    return key


def load_array(settings: Settings, key: str, dtype: Any) -> Array:
    return BlockFile(path_of(settings, key)).array("array", dtype)


def is_intact(settings: Settings, key: str) -> bool:
    """Read the whole file, and remove it if it is damaged."""
    try:
        BlockFile(path_of(settings, key)).check_all()
    except StaleStateError:
        return False
    return True
