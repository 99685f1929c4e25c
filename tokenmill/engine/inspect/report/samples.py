"""A few rows for the report, read back from the files that were written."""

from contextlib import suppress

from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.inspect.finished import FinishedBuild
from tokenmill.engine.inspect.rows import DecodedRow, decode_row, pick_rows

_TRAINING_ROWS = 3
_TOKENS_FROM_EACH_END = 100
_LONGEST_ROW = 1 << 20
"""Decoding takes memory for every token, even in an excerpt."""


def sample_rows(build: FinishedBuild) -> list[DecodedRow]:
    rows = []
    # Output that went to object storage is not here to be read.
    with suppress(OSError, TokenmillError):
        for split in build.manifest.splits:
            parts = [part for part in build.parts if part.split == split]
            for part, number in pick_rows(
                parts, _TRAINING_ROWS if split == "train" else 1, build.manifest.recipe["seed"]
            ):
                if part.trace.row(number)["length"].sum() <= _LONGEST_ROW:
                    rows.append(decode_row(build, split, part.first_row + number, excerpt=_TOKENS_FROM_EACH_END))
    return rows
