"""A few rows for the report, read back from the files that were written."""

from contextlib import suppress

from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.inspect.finished import FinishedBuild
from tokenmill.engine.inspect.rows import DecodedRow, decode_row, pick_rows

_TRAINING_ROWS = 3
_TOKENS_FROM_EACH_END = 100
_MAX_ROW_LENGTH = 1 << 20
"""Decoding takes memory for every token, even in an excerpt."""


def sample_rows(build: FinishedBuild) -> list[DecodedRow]:
    rows = []
    # Output that went to object storage is not here to be read.
    with suppress(OSError, TokenmillError):
        for split in build.manifest.splits:
            parts = [part for part in build.parts if part.split == split]
            count = _TRAINING_ROWS if split == "train" else 1
            for part, row in pick_rows(parts, count, build.manifest.recipe["seed"]):
                if part.trace.row(row)["length"].sum() <= _MAX_ROW_LENGTH:
                    rows.append(decode_row(part, row, excerpt=_TOKENS_FROM_EACH_END))
    return rows
