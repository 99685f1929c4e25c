"""Pack windows, and share their rows out among files."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from fractions import Fraction
from itertools import accumulate, groupby, pairwise

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from tokenmill import __version__
from tokenmill.engine.core.arrays import Array, offsets_of
from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.core.files import key_of
from tokenmill.engine.core.ledger import Counts
from tokenmill.engine.core.splits import SPLITS, FileSet, Stream
from tokenmill.engine.core.step import CACHE_VERSION, StepResult, step
from tokenmill.engine.formats import format_of
from tokenmill.engine.formats.base import Format
from tokenmill.engine.packing.base import packing_of
from tokenmill.engine.packing.windows import Window
from tokenmill.engine.recipe.chat import ChatOptions
from tokenmill.engine.recipe.job import Job
from tokenmill.engine.recipe.output import OutputOptions

# In a stream of more windows than this, a file's share dwarfs any one row.
_FEW = 64


class Packed(StepResult):
    """A plan's totals; `tokens` includes padding. The plan is cheaper to make again than to store and guard."""

    rows: int
    weight: int
    bulk: int | None
    """The exact size of its bytes in the bulk section, if the plan decides that."""
    dropped: Counts
    heaviest: list[tuple[int, int]]
    """Where those rows start that might outweigh a whole file, and their weights."""


class Cut(Struct, frozen=True):
    """The rows of a window that go to one file set: those that start at a weight from `start` up to `stop`."""

    window: Window
    files: FileSet
    start: int
    stop: int
    offset: int | None
    """Where its bytes start in the set's bulk section, if that is known before they are written."""


def output_key(job: Job) -> str:
    """All that decides the bytes written for a window."""
    settings = job.recipe.settings(OutputOptions, ChatOptions) | {"out": None, "seed": job.recipe.seed}
    tokenizers = [
        (each.highest_id, each.prefix, each.suffix, each.bos, each.eos, each.pad, each.cls, each.sep)
        for each in job.tokenizers
    ]
    framing = job.recipe.bos, job.recipe.eos, job.recipe.eos_token, job.recipe.special_tokens == "parse"
    return key_of(__version__, CACHE_VERSION, settings, tokenizers, framing, job.recipe.columns)


@step("pack")
def pack_window(job: Job, window: Window) -> Packed:
    rows, format = packing_of(job).rows_of(window), format_of(job)
    sizes = [format.bulk_size(piece) for piece in rows.in_pieces()]
    weights = format.weights(rows)
    return Packed(
        documents=len(rows.window.documents) - rows.window.lead,
        tokens=int(rows.lengths.sum()),
        rows=len(rows),
        weight=int(weights.sum()),
        bulk=None if None in sizes else sum(filter(None, sizes)),
        dropped=dict(rows.dropped),
        heaviest=_heaviest(weights, job.recipe.files_in(window.stream.split) or 1) if window.number < _FEW else [],
    )


def _heaviest(weights: Array, files: int) -> list[tuple[int, int]]:
    heavy = np.flatnonzero(weights > 1)
    heavy = heavy[np.argsort(-weights[heavy], kind="stable")[: files - 1]]
    return list(zip(offsets_of(weights)[heavy].tolist(), weights[heavy].tolist(), strict=True))


def cut_into_files(job: Job, windows: Iterable[tuple[Window, Packed]]) -> Iterator[Cut]:
    format = format_of(job)
    owners: dict[str, FileSet] = {}
    for cut in _cuts_at_once(windows) if _single_files(job) else _balanced_cuts(format, windows):
        # Sources may bring splits and groups that the recipe's own checks know nothing of.
        path, first = format.path(cut.files), next(iter(owners.values()), cut.files)
        if owners.setdefault(path, cut.files) != cut.files:
            raise TokenmillError(
                f"The files of {owners[path].stream} and {cut.files.stream} would have the same names. "
                "Leave out --flat, or put {name} and {split} in --file-pattern."
            )
        if job.recipe.flat and format.folder_per_split and first.stream.split != cut.files.stream.split:
            raise TokenmillError(f"--format {job.recipe.format} needs a folder for each split. Leave out --flat.")
        yield cut


def _single_files(job: Job) -> bool:
    return all(job.recipe.files_in(split) == 1 for split in SPLITS)


def _cuts_at_once(windows: Iterable[tuple[Window, Packed]]) -> Iterator[Cut]:
    """With one file a split, no cut waits for later windows, and writing keeps pace with tokenizing."""
    offsets: dict[Stream, int | None] = {}
    for window, packed in windows:
        offset = offsets.get(window.stream, 0)
        offsets[window.stream] = None if offset is None or packed.bulk is None else offset + packed.bulk
        yield Cut(window, FileSet(window.stream, 0, 1), 0, packed.weight, offset)


def _balanced_cuts(format: Format, windows: Iterable[tuple[Window, Packed]]) -> Iterator[Cut]:
    in_order = sorted(windows, key=lambda each: (each[0].stream, each[0].number))
    for stream, members in groupby(in_order, lambda each: each[0].stream):
        yield from _balance(format, stream, list(members))


def _balance(format: Format, stream: Stream, windows: list[tuple[Window, Packed]]) -> Iterator[Cut]:
    plans = [packed for _, packed in windows]
    count = format.file_count(stream.split, sum(plan.tokens for plan in plans), sum(plan.weight for plan in plans))
    extras = _extra_batches(stream, plans, count) if format.even_files else [0] * len(plans)
    starts = [0, *accumulate(plan.weight + extra for plan, extra in zip(plans, extras, strict=True))]
    heaviest = [
        (at + start, weight) for at, plan in zip(starts, plans, strict=False) for start, weight in plan.heaviest
    ]
    borders = _borders(starts[-1], count, heaviest)
    if not (format.even_files or format.recipe.files_in(stream.split)):
        borders = _at_windows(borders, starts)

    for number, (first, stop) in enumerate(pairwise(borders)):
        offset: int | None = 0
        begin = min(bisect_right(starts, first), len(plans)) - 1
        for at in range(begin, max(bisect_left(starts, stop), begin + 1)):
            window, packed = windows[at]
            start, end = max(first - starts[at], 0), min(stop, starts[at + 1]) - starts[at]
            yield Cut(replace(window, extra_batches=extras[at]), FileSet(stream, number, count), start, end, offset)
            offset = None if offset is None or packed.bulk is None or start else offset + packed.bulk


def _borders(total: int, count: int, heaviest: list[tuple[int, int]]) -> list[int]:
    """Equal shares of the weight. A row that outweighs a share counts as just one, so that it leaves no file empty."""
    capped, shares = [], count
    for start, weight in sorted(heaviest, key=lambda row: -row[1]):
        if total > weight > total / shares:
            capped.append((start, weight))
            total, shares = total - weight, shares - 1
    capped.sort(reverse=True)
    share, excess, borders = Fraction(total, shares), Fraction(0), []
    for number in range(count + 1):
        while capped and capped[-1][0] < number * share + excess:
            excess += capped.pop()[1] - share
        borders.append(math.ceil(number * share + excess))
    return borders


def _at_windows(borders: list[int], starts: list[int]) -> list[int]:
    """Move borders between files to the nearest between windows. Then every part's place in its file is known."""
    moved = []
    for border in borders:
        after = bisect_left(starts, border)
        before = starts[max(after - 1, 0)]
        moved.append(before if border - before < starts[after] - border else starts[after])
    return moved if len(set(moved)) == len(moved) else borders


def _extra_batches(stream: Stream, plans: list[Packed], count: int) -> list[int]:
    """How often each window must split a batch for `count` files to get equally many."""
    batches, rows = sum(plan.weight for plan in plans), sum(plan.rows for plan in plans)
    missing = -batches % count
    if batches + missing > rows:
        raise TokenmillError(
            f"The {stream} split's {rows:,} rows in {batches:,} batches cannot be divided into {count:,} tars with "
            "equally many batches. Lower --world-size or --files, raise --batches-per-tar, or add data."
        )
    spare = [0, *accumulate(plan.rows - plan.weight for plan in plans)]
    return [stop - start for start, stop in pairwise(missing * each // max(spare[-1], 1) for each in spare)]


def share_out(job: Job, cuts: Iterable[Cut]) -> Iterator[tuple[Cut, ...]]:
    """Group cuts into tasks: by window, so that each is read once, unless a file needs a single writer."""
    format = format_of(job)
    if not format.joinable:
        groups = groupby(sorted(cuts, key=lambda cut: cut.files), lambda cut: cut.files)
        return (tuple(group) for _, group in groups)
    if _single_files(job):
        return ((cut,) for cut in cuts)
    return (tuple(group) for _, group in groupby(cuts, lambda cut: cut.window))
