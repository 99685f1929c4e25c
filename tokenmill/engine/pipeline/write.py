"""Write: one task for each window, or for each file of a format that cannot be joined."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from tokenmill.engine.core.files import key_of
from tokenmill.engine.core.splits import FileSet
from tokenmill.engine.core.step import Call
from tokenmill.engine.output.assign_files import Cut, Packed, cut_into_files, output_key, share_out
from tokenmill.engine.output.staging import full_layout
from tokenmill.engine.output.write import Written, write_cuts
from tokenmill.engine.packing.windows import Window
from tokenmill.engine.pipeline.context import Context
from tokenmill.engine.storage.manifest import SetRecord


@dataclass(frozen=True)
class Parts:
    written: list[Written]
    kept: list[SetRecord]
    """The previous build's file sets that would come out the same, and are intact."""
    keys: dict[FileSet, str]


def write(context: Context, windows: Iterable[tuple[Window, Packed]]) -> Parts:
    job, previous = context.job, context.output.previous
    settings = output_key(job)
    keys: dict[FileSet, str] = defaultdict(lambda: settings)

    def keyed(cut: Cut) -> Cut:
        if cut.files not in keys:
            previous.check_not_overwriting(full_layout(job, cut.files, {}))
        keys[cut.files] = key_of(keys[cut.files], cut)
        return cut

    cuts: Iterable[Cut] = map(keyed, cut_into_files(job, windows))
    kept: dict[FileSet, SetRecord] = {}
    if previous.built.sets:
        # Whether a file can stay is known only at its last cut, so a rebuild writes after tokenizing.
        cuts = list(cuts)
        kept = {files: found for files, key in keys.items() if (found := previous.intact_set(key))}
        context.runner.stats["write"].cached += sum(1 for _ in share_out(job, (c for c in cuts if c.files in kept)))
        cuts = [cut for cut in cuts if cut.files not in kept]

    def describe(group: tuple[Cut, ...]) -> Call[Written]:
        return write_cuts.call(f"{group[0].window.label}, file {group[0].files.number}", job, group)

    written = [result for _, result in context.runner.map(share_out(job, cuts), describe)]
    return Parts(written, list(kept.values()), keys)
