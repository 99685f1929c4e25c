"""The download step, and reading a remote file from its copy."""

import os
from pathlib import Path

from msgspec import structs

from tokenmill.engine.core.files import signature
from tokenmill.engine.core.step import StepResult, step
from tokenmill.engine.sources.backends.remote import backend_of
from tokenmill.engine.sources.model import File, Shard
from tokenmill.engine.sources.settings import DownloadSettings


class Fetched(StepResult):
    copies: list[tuple[str, str, int]]
    """The path, signature and size of each file's copy. Paths start at the cache, which may be moved."""


@step("download", lane="io")
def fetch(settings: DownloadSettings, files: list[File]) -> Fetched:
    before = [nearest_copy(settings, file) for file in files]
    after = [_as_local(file, backend_of(file).fetch(settings, file)) for file in files]
    return Fetched(
        copies=[(os.path.relpath(copy.path, settings.folders.cache), copy.signature, copy.size) for copy in after],
        signatures=settings.folders.signatures(*(Path(copy.path) for copy in after)),
        reused=before == after,
        size=sum(copy.size for copy in after),
    )


def with_copies(uncut: Shard, fetched: Fetched) -> Shard:
    """The shard, given what `fetch` made of its remote files."""
    copies = iter(fetched.copies)

    def local(file: File) -> File:
        if not file.is_remote:
            return file
        path, signed, size = next(copies)
        path = os.path.normpath(uncut.download.folders.cache / path)
        return structs.replace(file, backend="", path=path, signature=signed, size=size)

    return structs.replace(uncut, files=[tuple(map(local, sides)) for sides in uncut.files])


def nearest_copy(settings: DownloadSettings, file: File) -> File:
    """The file's download, if it has one, and else the file itself."""
    path = backend_of(file).local_copy(settings, file) if file.is_remote else None
    return _as_local(file, path) if path else file


def _as_local(file: File, path: Path) -> File:
    return structs.replace(file, backend="", path=str(path), signature=signature(path) or "", size=path.stat().st_size)


def download_folders(uncut: Shard) -> list[Path]:
    """Where the build's cache keeps a shard's downloads, finished or not."""
    paths = (backend_of(file).copy_path(uncut.download, file) for file in uncut.remote_files)
    return [path.parent for path in paths if path and path.is_relative_to(uncut.download.folders.cache / "downloads")]
