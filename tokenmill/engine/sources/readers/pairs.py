"""Two line-aligned files as one series of pairs."""

from collections.abc import Iterator
from itertools import chain

from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.sources.readers import Batch, text
from tokenmill.engine.sources.readers.streams import count_lines, line_ends
from tokenmill.engine.sources.settings import Settings

Sides = tuple[bytes, ...]


def aligned(sides: list[Iterator[bytes]], names: list[str]) -> Iterator[Sides]:
    """A block of each side at a time, both with the same number of lines."""
    held, passed = [b"", b""], 0
    while all(held := [block or next(side, b"") for block, side in zip(held, sides, strict=True)]):
        ends = [line_ends(block) for block in held]
        count = min(map(len, ends))
        borders = [int(each[count - 1]) + 1 for each in ends]
        yield tuple(block[:border] for block, border in zip(held, borders, strict=True))
        held = [block[border:] for block, border in zip(held, borders, strict=True)]
        passed += count
    if any(held):
        counts = [passed + sum(map(count_lines, chain([block], side))) for block, side in zip(held, sides, strict=True)]
        raise TokenmillError(
            f"{names[0]} has {counts[0]:,} lines, but {names[1]} has {counts[1]:,}. "
            "The two sides of a parallel corpus must have the same number."
        )


def parse(blocks: Iterator[Sides], settings: Settings) -> Iterator[Batch]:
    passed = 0
    for sides in blocks:
        source, target = (text.lines(block, passed, settings) for block in sides)
        passed, size = source.last_line, source.size + target.size
        if not source.rejects and not target.rejects:
            yield Batch(source.columns + target.columns, source.lines, passed, size)
            continue
        batch = Batch.empty(2, passed, size)
        targets = dict(zip(target.lines, target.columns[0], strict=True))
        for line, sentence in zip(source.lines, source.columns[0], strict=True):
            if line in targets:
                batch.add(line, [sentence, targets[line]])
        for reject in target.rejects:
            reject.problem = f"on the target side, {reject.problem}"
        rejects = {reject.line: reject for reject in target.rejects + source.rejects}
        batch.rejects = [rejects[line] for line in sorted(rejects)]
        yield batch
