"""--settle: what to do about files that are still being written."""

import codecs
import time
from contextlib import suppress
from pathlib import Path

from tokenmill.engine.core.disk import read_checked
from tokenmill.engine.core.display import some_names
from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.core.files import encode_checked, key_of, write_atomically
from tokenmill.engine.sources.backends.base import FoundFile
from tokenmill.engine.sources.growing import first_bytes
from tokenmill.engine.sources.model import File
from tokenmill.engine.sources.opening import opened, opened_sides
from tokenmill.engine.sources.readers import reader_named
from tokenmill.engine.sources.readers.streams import compression_in
from tokenmill.engine.sources.settings import ListSettings
from tokenmill.engine.storage.manifest import read_manifest

Sides = tuple[FoundFile, ...]
_SEARCH_SIZE = 1 << 16


def settled(source: ListSettings, files: list[Sides], notes: list[str], *, remember: bool) -> list[Sides]:
    """The files to build from: none, if the previous build has to stay.

    A fresh file waits for the next run. One that the output already holds, or that an earlier run has waited for, is
    taken for a log: it is read up to its last whole record.
    """
    now, seconds = time.time(), source.settle or 0
    # A time far in the future would otherwise keep its file out for good.
    fresh = {sides[0].file.name: sides for sides in files if any(abs(now - side.modified) < seconds for side in sides)}
    since = _fresh_since(source, list(fresh), now, remember)
    if not fresh:
        return files
    published, recent = _published(source), f"modified within the last {seconds:g} s"
    overdue = [name for name in fresh if now - since[name] >= seconds]
    growing = []
    for name in fresh.keys() & {*published, *overdue}:
        entry, size = fresh[name][0], published.get(name, 0)
        part = _whole_records(source, entry.file, len(fresh[name]))
        if part and part.size >= size and (name in overdue or _ends_a_line(source, part, size)):
            entry.file = part
            growing.append(name)
            del fresh[name]
    if growing:
        notes.append(f"Still growing, and read up to the last whole record: {some_names(sorted(growing))}.")
    if not fresh:
        return files
    awaited = [name for name in fresh if name in published or len(fresh) == len(files)]
    if not awaited:
        notes.append(f"Left for the next run, as {recent}: {some_names(list(fresh))}.")
        return [sides for sides in files if sides[0].file.name not in fresh]
    if not published:
        raise TokenmillError(
            f"Every file of {source.addresses[0].name} was {recent}: {some_names(awaited)}. "
            "Try later, or lower --settle."
        )
    if stuck := [name for name in awaited if name in overdue]:
        raise TokenmillError(
            f"The output is out of date, because each run finds {some_names(stuck)} {recent}. Only an uncompressed "
            "local file of lines can be read while it grows. Write new data to new files, or lower --settle."
        )
    notes.append(f"The previous build was kept, as a new one would lack files {recent}: {some_names(awaited)}.")
    return []


def _fresh_since(source: ListSettings, names: list[str], now: float, remember: bool) -> dict[str, float]:
    """For each name, the time of the first of the unbroken series of runs that have found it fresh."""
    address = source.addresses[0]
    path = source.folders.private / f"unsettled-{key_of(address.name, address.origin)}"
    earlier = read_checked(path, dict[str, float]) or {}
    since = {name: earlier.get(name, now) for name in names}
    if remember and since != earlier:
        write_atomically(path, encode_checked(since).encode())
    return since


def _published(source: ListSettings) -> dict[str, int]:
    """The size of each input file of the build that the output folder holds."""
    with suppress(TokenmillError):
        inputs = read_manifest(source.folders.manifest_dir).inputs
        return {file.name: file.size for source in inputs for file in source.files}
    return {}


def _whole_records(source: ListSettings, file: File, sides: int) -> File | None:
    """The part of a file that appending cannot change, or None if it is not of a kind that has one."""
    settings, reader = source.reading, reader_named(file.format)
    in_lines = reader.can_grow and not reader.is_one_document(settings) and sides == 1
    if file.is_remote or not in_lines or not file.size or codecs.encode("\n", settings.encoding) != b"\n":
        return None
    part = first_bytes(file, _last_line_end(file))
    with opened_sides(source, (part,), settings) as start:
        if compression_in(start.streams[0]) or reader.counted_in(start) != "line":
            return None
        if unfinished := reader.unfinished_end(start):
            as_stored = unfinished.decode(errors="surrogateescape").encode(settings.encoding, "surrogateescape")
            part = first_bytes(file, part.size - len(as_stored))
    return part if part.size else None


def _last_line_end(file: File) -> int:
    with Path(file.path).open("rb") as stream:
        for stop in range(file.size, 0, -_SEARCH_SIZE):
            start = stream.seek(max(0, stop - _SEARCH_SIZE))
            if end := stream.read(stop - start).rfind(b"\n") + 1:
                return start + end
    return 0


def _ends_a_line(source: ListSettings, file: File, offset: int) -> bool:
    """If no line ends where the published file ended, it is being written anew rather than appended to."""
    with opened(source, file) as stream:
        stream.seek(max(0, offset - 1))
        return not offset or b"\n" in stream.read(2)
