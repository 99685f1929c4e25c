"""What the formats that write nothing but ids into their main file share."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from tokenmill.engine.core.arrays import Array, Ragged
from tokenmill.engine.formats.base import BULK, Format, Fragment, Writer
from tokenmill.engine.formats.reading import StoredRows, TokenStream
from tokenmill.engine.packing.rows import Rows


class BareWriter(Writer, frozen=True):
    highest_id: int

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype("<u2" if self.highest_id < 1 << 16 else "<u4")

    def bulk_size(self, rows: Rows) -> int:
        return int(rows.lengths.sum()) * self.dtype.itemsize

    def encode(self, chunks: Iterable[Rows], fragment: Fragment) -> None:
        for rows in chunks:
            fragment.write(BULK, rows.tokens(self.dtype))


class Bare(Format):
    writer: BareWriter
    bare_ids = True

    def estimated_size(self, tokens: int) -> int:
        return tokens * self.writer.dtype.itemsize

    def details(self) -> dict[str, Any]:
        return super().details() | {"dtype": self.writer.dtype.name}


class BareReader(TokenStream):
    def _open(self) -> None:
        data, dtype = self.map(self.path), np.dtype(self.details["dtype"])
        self.expect(len(data) == self.counts.get("tokens", 0) * dtype.itemsize, self.path, "its size is wrong")
        self.tokens = data.view(dtype)

    def between(self, borders: Array) -> StoredRows:
        return StoredRows(Ragged(self.tokens[borders[0] : borders[-1]], borders - borders[0]))
