"""Pack windows, and share their rows out among files."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import accumulate, groupby

from msgspec import Struct

from tokenmill import __version__
from tokenmill.engine import store
from tokenmill.engine.files import key_of
from tokenmill.engine.formats import format_of
from tokenmill.engine.formats.base import FileSet, Format
from tokenmill.engine.job import Job
from tokenmill.engine.ledger import Counts
from tokenmill.engine.order.runs import Stream
from tokenmill.engine.order.windows import Window
from tokenmill.engine.outcome import Outcome
from tokenmill.engine.packing import plan_rows
from tokenmill.engine.recipe.chat import ChatOptions
from tokenmill.engine.recipe.output import OutputOptions


class Packed(Outcome):
    """A plan's totals; `tokens` includes padding. The plan is cheaper to make again than to store and guard."""

    weight: int
    dropped: Counts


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
    return key_of(__version__, store.VERSION, settings, tokenizers, job.recipe.eos, job.recipe.columns)


def pack_window(job: Job, window: Window) -> Packed:
    rows = plan_rows(job, window)
    return Packed(
        documents=len(rows.window.documents) - rows.window.lead,
        tokens=int(rows.lengths.sum()),
        weight=int(format_of(job).weights(rows).sum()),
        dropped=dict(rows.dropped),
    )


def cut_into_files(job: Job, windows: Iterable[tuple[Window, Packed]]) -> Iterator[Cut]:
    """With one file a split, cuts are known at once, and writing keeps pace with tokenizing."""
    format = format_of(job)
    if format.fixed_file_count == 1:
        tokens_before: dict[Stream, int] = defaultdict(int)
        for window, packed in windows:
            offset = format.bulk_size(tokens_before[window.stream]) if window.number else 0
            tokens_before[window.stream] += packed.tokens
            yield Cut(window, FileSet(window.stream, 0, 1), 0, packed.weight, offset)
        return
    in_order = sorted(windows, key=lambda each: (each[0].stream, each[0].number))
    for stream, members in groupby(in_order, lambda each: each[0].stream):
        yield from _balance(format, stream, list(members))


def _balance(format: Format, stream: Stream, windows: list[tuple[Window, Packed]]) -> Iterator[Cut]:
    starts = [0, *accumulate(packed.weight for _, packed in windows)]
    total = starts[-1]
    count = format.file_count(sum(packed.tokens for _, packed in windows), total)
    at = 0
    for number in range(count):
        files = FileSet(stream, number, count)
        first, stop = -(-total * number // count), -(-total * (number + 1) // count)
        offset: int | None = 0
        while True:
            window, packed = windows[at]
            yield Cut(window, files, max(first - starts[at], 0), min(stop - starts[at], packed.weight), offset)
            offset = None
            if starts[at + 1] >= stop:
                break
            at += 1


def share_out(job: Job, cuts: Iterable[Cut]) -> Iterator[tuple[Cut, ...]]:
    """Group cuts into tasks: by window, so that each is read once, unless a file needs a single writer."""
    format = format_of(job)
    if not format.joinable:
        groups = groupby(sorted(cuts, key=lambda cut: cut.files), lambda cut: cut.files)
        return (tuple(group) for _, group in groups)
    if format.fixed_file_count == 1:
        return ((cut,) for cut in cuts)
    return (tuple(group) for _, group in groupby(cuts, lambda cut: cut.window))
