"""Write: one task for each window, or for each file of a format that cannot be joined."""

from collections.abc import Iterable
from dataclasses import dataclass

from tokenmill.engine.core.files import key_of
from tokenmill.engine.core.splits import FileSet
from tokenmill.engine.core.step import Call
from tokenmill.engine.formats.base import Format, Packed
from tokenmill.engine.output.assign_files import RowRange, assign_files, group_ranges
from tokenmill.engine.output.staging import full_layout
from tokenmill.engine.output.write import Written, bulk_start, write_rows
from tokenmill.engine.packing.windows import Window
from tokenmill.engine.pipeline.context import Context
from tokenmill.engine.storage.manifest import SetRecord


@dataclass(frozen=True)
class WriteResult:
    written: list[Written]
    kept: list[SetRecord]
    """The previous build's file sets that would come out the same, and are intact."""
    keys: dict[FileSet, str]


def write(context: Context, windows: Iterable[tuple[Window, Packed]]) -> WriteResult:
    format, previous = Format.of(context.job), context.output.previous
    keys: dict[FileSet, str] = {}
    bulk_starts = {}

    def keyed(rows: RowRange) -> RowRange:
        if rows.files not in keys:
            layout = full_layout(format, rows.files, {})
            previous.check_not_overwriting(layout)
            keys[rows.files], bulk_starts[rows.files] = key_of(format.identity, layout), bulk_start(layout)
        keys[rows.files] = key_of(keys[rows.files], rows)
        return rows

    ranges: Iterable[RowRange] = map(keyed, assign_files(format, windows))
    kept: dict[FileSet, SetRecord] = {}
    if previous.built.sets:
        # Whether a file can stay is known only at its last rows, so a rebuild writes after tokenizing.
        ranges = list(ranges)
        kept = {files: found for files, key in keys.items() if (found := previous.intact_set(key))}
        spared = group_ranges(format, (rows for rows in ranges if rows.files in kept))
        context.runner.stats["write"].cached += len(list(spared))
        ranges = [rows for rows in ranges if rows.files not in kept]

    def describe(group: tuple[RowRange, ...]) -> Call[Written]:
        starts = [bulk_starts[files] for files in dict.fromkeys(rows.files for rows in group)]
        return write_rows.call(f"{group[0].window.label}, file {group[0].files.number}", format.writer, group, starts)

    written = [result for _, result in context.runner.map(group_ranges(format, ranges), describe)]
    return WriteResult(written, list(kept.values()), keys)
