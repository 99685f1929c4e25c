"""What a commit does to the files that were there before, in words for the summary."""

import os
from functools import partial

from tokenmill.engine.core.display import some_names
from tokenmill.engine.output.commit import Journal
from tokenmill.engine.storage.previous import Previous

_few_names = partial(some_names, limit=3)


def describe_changes(previous: Previous, journal: Journal) -> list[str]:
    folders = previous.folders

    def shown(path: str) -> str:
        return folders.shown(os.path.normpath(folders.manifest_dir / path))

    notes = _replaced(previous, journal)
    if journal.left:
        notes.append(
            f"{_few_names([shown(path) for path in journal.left])} changed since the last build, and stayed in place, "
            "but no longer as part of this data set."
        )
    for old, new in journal.set_aside.items():
        if old in journal.moves:
            notes.append(f"{shown(old)} was changed or damaged, so it was built again. The other is now {shown(new)}.")
        else:
            notes.append(f"The data changed, so the trainer's stale {old} was renamed to {new}.")
    return notes


def _replaced(previous: Previous, journal: Journal) -> list[str]:
    before, now = previous.built.files, journal.built.files
    if not previous.built.sets and not (previous.manifest and before):
        return []
    manifest = previous.manifest
    records = manifest.files if manifest else [file for built in previous.built.sets.values() for file in built.data]
    data = [record.path for record in records]
    present = [path for path in data if path in before and journal.seen[path] and path not in journal.left]
    replaced = [path for path in present if path in now and now[path].content != before[path].content]
    removed = [path for path in present if path not in now]
    fates = [f"{_few_names(paths)} {fate}" for fate, paths in (("removed", removed), ("replaced", replaced)) if paths]
    if not fates:
        return []
    held = ""
    if manifest:
        held = (
            f", which held {manifest.documents.written:,} documents and {manifest.tokens.written:,} tokens "
            f"of {_few_names([source.source for source in manifest.inputs])} as {manifest.format['name']}"
        )
    return [f"This replaces the previous build{held}: {'; '.join(fates)}."]
