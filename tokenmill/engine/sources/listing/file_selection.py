"""Which of the files in a folder or glob are data."""

from collections.abc import Callable
from posixpath import basename, dirname, join

import msgspec

from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.sources.backends.base import FoundFile
from tokenmill.engine.sources.patterns import Parts, matches
from tokenmill.engine.sources.readers import format_of, reader_named

_PROSE = (".md", ".markdown", ".rst")
_UNFINISHED = (".tmp", ".part", ".partial", ".crdownload", ".incomplete", ".lock", ".crc", "~")


def pick(entries: list[FoundFile], pattern: Parts, format: str | None, any_name: bool) -> list[FoundFile]:
    """The data among what a folder holds, or among what a glob's `pattern` covers.

    Files with a data ending come first. Only where there are none do others count, and in a folder only prose,
    unless the user has said how to read `any_name`.
    """
    asked_for = [entry for entry in entries if pattern and matches(entry.parts, pattern)]
    if asked_for and not pattern[-1].endswith("*"):
        return asked_for

    def is_data(entry: FoundFile) -> bool:
        found = format_of(entry.relative)
        return found is not None and (not format or _are_alike(found, format))

    return (
        list(filter(is_data, entries))
        or [entry for entry in (entries if any_name else asked_for) if not entry.relative.endswith(_UNFINISHED)]
        or [entry for entry in entries if entry.relative.lower().endswith(_PROSE)]
    )


def _are_alike(*formats: str) -> bool:
    """Formats that one parser reads, as JSON and JSON Lines, are often named for each other."""
    first, second = (type(reader_named(format)) for format in formats)
    return issubclass(first, second) or issubclass(second, first)


class _DataFile(msgspec.Struct):
    filename: str


class _State(msgspec.Struct):
    files: list[_DataFile] = msgspec.field(name="_data_files")


def without_stale_tables(entries: list[FoundFile], read: Callable[[FoundFile], bytes]) -> list[FoundFile]:
    """A `save_to_disk` folder may also hold the caches of `map`, and shards of an earlier save.

    Its state.json lists the true files. Those of a DatasetDict are given the name of their split.
    """
    by_path = {entry.relative: entry for entry in entries}
    saved: dict[str, set[str]] = {}
    for entry in entries:
        folder = dirname(entry.relative)
        if entry.parts[-1] != "state.json" or join(folder, "dataset_info.json") not in by_path:
            continue
        try:
            state = msgspec.json.decode(read(entry), type=_State)
        except ValueError as error:
            raise TokenmillError(f"{entry.file.name} is damaged ({error}). Save the data set again.") from None
        saved[folder] = {join(folder, file.filename) for file in state.files}
        if missing := saved[folder] - by_path.keys():
            raise TokenmillError(f"{entry.file.name} lists {basename(min(missing))}, which is not there. Copy it too.")
        if folder and join(dirname(folder), "dataset_dict.json") in by_path:
            for path in saved[folder]:
                by_path[path].split = basename(folder)
    return [entry for entry in entries if entry.relative in saved.get(dirname(entry.relative), (entry.relative,))]
