"""Opening a file wherever it is, and saying which file it was when that goes wrong."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import BinaryIO, cast

from tokenmill.engine.core.errors import StaleStateError, TokenmillError
from tokenmill.engine.core.files import still_has_signature
from tokenmill.engine.sources.backends.remote import open_remote
from tokenmill.engine.sources.growing import FirstBytes, has_only_grown
from tokenmill.engine.sources.model import File
from tokenmill.engine.sources.readers.base import OpenFile
from tokenmill.engine.sources.settings import DownloadSettings, ReadSettings


def check_unchanged(files: Iterable[File]) -> None:
    for file in files:
        if not file.is_remote and not (
            has_only_grown(file) if file.tail else still_has_signature(file.path, file.signature)
        ):
            raise StaleStateError(
                f"{file.name} changed while it was read (--settle leaves such files for the next run)"
            )


@contextmanager
def opened(settings: DownloadSettings, file: File) -> Iterator[BinaryIO]:
    """The file's bytes as they were listed. If it has changed, that explains any failure."""
    if file.is_remote:
        with open_remote(settings, file) as remote:
            yield cast(BinaryIO, remote)
        return
    try:
        with open(file.path, "rb", buffering=0) as local:  # noqa: PTH123 - Path() costs more than a small file's read
            yield cast(BinaryIO, FirstBytes(local, file.size)) if file.tail else local
    except Exception as error:
        check_unchanged([file])
        if isinstance(error, PermissionError) and error.filename == file.path:
            raise TokenmillError(f"{file.name}: permission denied. Make it readable, or leave it out.") from None
        raise
    check_unchanged([file])


@contextmanager
def opened_sides(download: DownloadSettings, sides: tuple[File, ...], settings: ReadSettings) -> Iterator[OpenFile]:
    with ExitStack() as stack:
        yield OpenFile(sides, [stack.enter_context(opened(download, side)) for side in sides], settings)
