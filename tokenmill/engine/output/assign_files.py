"""Pack windows, and divide their rows among files."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from fractions import Fraction
from itertools import accumulate, groupby, pairwise

import numpy as np
from msgspec import Struct

from tokenmill.engine.core.arrays import Array, offsets_of
from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.core.splits import SPLITS, FileSet, Stream
from tokenmill.engine.core.step import step
from tokenmill.engine.formats.base import Format, Packed, Writer
from tokenmill.engine.packing.windows import Window

# In a stream of more windows than this, a file's share dwarfs any one row.
_FEW_WINDOWS = 64


class RowRange(Struct, frozen=True):
    """The rows of a window that go to one file set: those whose first item is from `start` up to `stop`."""

    window: Window
    files: FileSet
    start: int
    stop: int
    offset: int | None
    """Where its bytes start in the set's bulk section, if that is known before they are written."""


@step("pack")
def pack_window(writer: Writer, window: Window, max_large_rows: int) -> Packed:
    rows = writer.packing.rows_of(window)
    sizes = [writer.bulk_size(chunk) for chunk in rows.in_chunks()]
    items = writer.items(rows)
    return Packed(
        documents=len(rows.window.documents) - rows.window.lead,
        tokens=int(rows.lengths.sum()),
        rows=len(rows),
        items=int(items.sum()),
        bulk=None if None in sizes else sum(filter(None, sizes)),
        dropped=dict(rows.dropped),
        largest=_largest(items, max_large_rows) if window.number < _FEW_WINDOWS else [],
    )


def _largest(items: Array, count: int) -> list[tuple[int, int]]:
    large = np.flatnonzero(items > 1)
    large = large[np.argsort(-items[large], kind="stable")[:count]]
    return list(zip(offsets_of(items)[large].tolist(), items[large].tolist(), strict=True))


def assign_files(format: Format, windows: Iterable[tuple[Window, Packed]]) -> Iterator[RowRange]:
    owners: dict[str, FileSet] = {}
    for rows in _at_once(windows) if _single_files(format) else _balanced(format, windows):
        # Sources may bring splits and groups that the recipe's own checks know nothing of.
        path, first = format.path(rows.files), next(iter(owners.values()), rows.files)
        if owners.setdefault(path, rows.files) != rows.files:
            raise TokenmillError(
                f"The files of {owners[path].stream} and {rows.files.stream} would have the same names. "
                "Leave out --flat, or put {name} and {split} in --file-pattern."
            )
        if format.recipe.flat and format.folder_per_split and first.stream.split != rows.files.stream.split:
            raise TokenmillError(f"--format {format.recipe.format} needs a folder for each split. Leave out --flat.")
        yield rows


def _single_files(format: Format) -> bool:
    return all(format.recipe.files_in(split) == 1 for split in SPLITS)


def _at_once(windows: Iterable[tuple[Window, Packed]]) -> Iterator[RowRange]:
    """With one file a split, no window waits for later ones, and writing keeps pace with tokenizing."""
    offsets: dict[Stream, int | None] = {}
    for window, packed in windows:
        offset = offsets.get(window.stream, 0)
        offsets[window.stream] = None if offset is None or packed.bulk is None else offset + packed.bulk
        yield RowRange(window, FileSet(window.stream, 0, 1), 0, packed.items, offset)


def _balanced(format: Format, windows: Iterable[tuple[Window, Packed]]) -> Iterator[RowRange]:
    streams: dict[Stream, list[tuple[Window, Packed]]] = {}
    for window, packed in windows:
        streams.setdefault(window.stream, []).append((window, packed))
    for stream in sorted(streams):
        yield from _balance(format, stream, streams[stream])


def _balance(format: Format, stream: Stream, windows: list[tuple[Window, Packed]]) -> Iterator[RowRange]:
    """Give each file an equal share of the stream's items, in order.

    Say windows of 5, 4 and 3 items go to two files. They start at 0, 5 and 9, and the files' borders are 0, 6 and 12.
    So the first file takes the first window and one item of the second, and the other file takes the rest. If the
    recipe does not ask for two files, the border moves from 6 to 5, where no window is divided.
    """
    asked = format.recipe.files_in(stream.split)
    tokens, items = sum(packed.tokens for _, packed in windows), sum(packed.items for _, packed in windows)
    count = asked or format.file_count(stream.split, tokens, items)
    windows = format.even_out(windows, count)

    starts = [0, *accumulate(packed.items for _, packed in windows)]
    largest = [(starts[at] + first, size) for at, (_, packed) in enumerate(windows) for first, size in packed.largest]
    borders = _borders(starts[-1], count, largest)
    if not (asked or format.even_files):
        borders = _at_windows(borders, starts)

    for number, (first, stop) in enumerate(pairwise(borders)):
        # Even an empty file gets a window, so that it is written.
        first_window = min(bisect_right(starts, first), len(windows)) - 1
        offset: int | None = 0
        for at in range(first_window, max(bisect_left(starts, stop), first_window + 1)):
            window, packed = windows[at]
            start, end = max(first - starts[at], 0), min(stop - starts[at], packed.items)
            yield RowRange(window, FileSet(stream, number, count), start, end, offset)
            # Only a whole window's size is known.
            offset = None if offset is None or packed.bulk is None or start else offset + packed.bulk


def _borders(total: int, count: int, largest: list[tuple[int, int]]) -> list[int]:
    """Equal shares of the items. A row with more than a share counts as just one, so that it leaves no file empty."""
    capped, shares = [], count
    for start, items in sorted(largest, key=lambda row: -row[1]):
        if total > items > total / shares:
            capped.append((start, items))
            total, shares = total - items, shares - 1
    capped.sort(reverse=True)
    share, excess, borders = Fraction(total, shares), Fraction(0), []
    for number in range(count + 1):
        while capped and capped[-1][0] < number * share + excess:
            excess += capped.pop()[1] - share
        borders.append(math.ceil(number * share + excess))
    return borders


def _at_windows(borders: list[int], starts: list[int]) -> list[int]:
    """Move borders between files to the nearest between windows. Then every fragment's position is known."""
    moved = []
    for border in borders:
        after = bisect_left(starts, border)
        before = starts[max(after - 1, 0)]
        moved.append(before if border - before < starts[after] - border else starts[after])
    return moved if len(set(moved)) == len(moved) else borders


def group_ranges(format: Format, ranges: Iterable[RowRange]) -> Iterator[tuple[RowRange, ...]]:
    """One group for each task: by window, so that each is read once, unless a file needs a single writer."""
    if not format.joinable:
        groups = groupby(sorted(ranges, key=lambda rows: rows.files), lambda rows: rows.files)
        return (tuple(group) for _, group in groups)
    if _single_files(format):
        return ((rows,) for rows in ranges)
    return (tuple(group) for _, group in groupby(ranges, lambda rows: rows.window))
