"""Two line-aligned files as one series of pairs."""

from collections.abc import Iterator
from itertools import chain

from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.sources.model import File
from tokenmill.engine.sources.readers.base import Parsed
from tokenmill.engine.sources.readers.streams import count_lines, line_ends


def aligned(sides: list[Iterator[bytes]], files: tuple[File, ...]) -> Iterator[tuple[bytes, ...]]:
    """A block of each side at a time, both with the same number of lines."""
    held, passed = [b"", b""], 0
    while all(held := [block or next(side, b"") for block, side in zip(held, sides, strict=True)]):
        ends = [line_ends(block) for block in held]
        count = min(map(len, ends))
        borders = [int(side[count - 1]) + 1 for side in ends]
        yield tuple(block[:border] for block, border in zip(held, borders, strict=True))
        held = [block[border:] for block, border in zip(held, borders, strict=True)]
        passed += count
    if any(held):
        counts = [passed + sum(map(count_lines, chain([block], side))) for block, side in zip(held, sides, strict=True)]
        raise TokenmillError(
            f"{files[0].name} has {counts[0]:,} lines, but {files[1].name} has {counts[1]:,}. "
            "The two sides of a parallel corpus must have the same number."
        )


def paired(source: Parsed, target: Parsed) -> Parsed:
    """The same lines of both sides as one batch. A line that is bad on either side is a bad record."""
    size = source.size + target.size
    if not source.rejects and not target.rejects:
        return Parsed(source.columns + target.columns, source.lines, source.last_line, size)
    batch = Parsed.empty(2, source.last_line, size)
    targets = dict(zip(target.lines, target.columns[0], strict=True))
    for line, sentence in zip(source.lines, source.columns[0], strict=True):
        if line in targets:
            batch.add(line, [sentence, targets[line]])
    for reject in target.rejects:
        reject.problem = f"on the target side, {reject.problem}"
    rejects = {reject.line: reject for reject in target.rejects + source.rejects}
    batch.rejects = [rejects[line] for line in sorted(rejects)]
    return batch
