"""The splits of a data set, the streams within them, and their files."""

from msgspec import Struct

from tokenmill.engine.core.arrays import Array
from tokenmill.engine.core.documents import as_fractions, seeded_draws

SPLITS = ("train", "validation", "test")
_SPLIT_DRAW = 1


class Stream(Struct, frozen=True, order=True):
    """A sequence of documents that is packed and written on its own."""

    split: str
    group: str = ""
    """Set where parts of a split stay apart, such as sources."""

    def __str__(self) -> str:
        return f"{self.split}-{self.group}" if self.group else self.split


class FileSet(Struct, frozen=True, order=True):
    """One of a stream's numbered files, with its companions such as an index."""

    stream: Stream
    number: int
    count: int


def held_out(hashes: Array, validation: float, test: float, seed: int) -> dict[str, Array]:
    """Which of these texts each held-out split takes."""
    position = as_fractions(seeded_draws(hashes, seed, _SPLIT_DRAW))
    # From opposite ends, so that changing one fraction moves nothing into or out of the other split.
    return {"validation": position < validation, "test": position >= 1 - test}
