"""What the formats that write nothing but ids into their main file share."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from tokenmill.engine.core.arrays import Array, Ragged
from tokenmill.engine.formats.base import BULK, Format, Part
from tokenmill.engine.formats.reading import StoredRows, TokenStream
from tokenmill.engine.packing.rows import Rows


class Bare(Format):
    packings, implied_packings = ("none",), ("concat",)
    bare_ids = True
    dtype: np.dtype[Any]

    def estimated_size(self, tokens: int) -> int:
        return tokens * self.dtype.itemsize

    def bulk_size(self, rows: Rows) -> int:
        return int(rows.lengths.sum()) * self.dtype.itemsize

    def encode(self, pieces: Iterable[Rows], part: Part) -> None:
        for rows in pieces:
            part.write(BULK, rows.tokens(self.dtype))

    def details(self) -> dict[str, Any]:
        return super().details() | {"dtype": self.dtype.name}


class BareReader(TokenStream):
    def _open(self) -> None:
        data, dtype = self.map(self.path), np.dtype(self.details["dtype"])
        self.expect(len(data) == self.counts.get("tokens", 0) * dtype.itemsize, self.path, "its size is wrong")
        self.tokens = data.view(dtype)

    def between(self, borders: Array) -> StoredRows:
        return StoredRows(Ragged(self.tokens[borders[0] : borders[-1]], borders - borders[0]))
