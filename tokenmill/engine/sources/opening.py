"""Opening a file wherever it is, and saying which file it was when that goes wrong."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import BinaryIO, cast

from tokenmill.engine.core.errors import StaleStateError, TokenmillError
from tokenmill.engine.core.files import still_has_signature
from tokenmill.engine.recipe.job import Job
from tokenmill.engine.sources.growing import FirstBytes, has_only_grown
from tokenmill.engine.sources.model import File
from tokenmill.engine.sources.problems import Unreadable
from tokenmill.engine.sources.readers import TABLES, text, text_reader
from tokenmill.engine.sources.readers.streams import BLOCK_SIZE, foreign_content, peek, text_of
from tokenmill.engine.sources.settings import Settings


def check_unchanged(files: Iterable[File]) -> None:
    for file in files:
        if file.place == "local" and not (
            has_only_grown(file) if file.tail else still_has_signature(file.path, file.signature)
        ):
            raise StaleStateError(
                f"{file.name} changed while it was read (--settle leaves such files for the next run)"
            )


@contextmanager
def opened(job: Job, file: File) -> Iterator[BinaryIO]:
    """The file's bytes as they were listed. If it has changed, that explains any failure."""
    if file.place != "local":
        from tokenmill.engine.sources.remote_file import RemoteFile

        with RemoteFile(job, file) as remote:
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


def blocks_of(stream: BinaryIO, file: File, settings: Settings, size: int = BLOCK_SIZE) -> Iterator[bytes]:
    """A whole text file, in blocks that no record spans."""
    try:
        head, chunks = peek(text_of(stream, file.name, settings.encoding, size), 512)
        # A file that is one document is one record, which can be skipped.
        if not is_one_document(file, settings) and (problem := foreign_content(head)):
            raise Unreadable(problem)
        if file.guessed:
            chunks = text.unless_json_lines(chunks)
        yield from text_reader(file.format).blocks(chunks, settings)
    except Unreadable as error:
        raise refusal(position(file, error.line), error) from None


def is_one_document(file: File, settings: Settings) -> bool:
    return file.format == "text" and settings.text_unit == "file"


def counted_in(stream: BinaryIO, file: File, settings: Settings) -> str:
    """What the numbers of a file's records count. Reads the file's start."""
    if file.format == "json":
        from tokenmill.engine.sources.readers.json import is_lines

        try:
            return "line" if is_lines(peek(text_of(stream, file.name, settings.encoding, 1 << 16))[0]) else "record"
        except Unreadable:
            return "line"  # Reading it will tell what is wrong.
        finally:
            stream.seek(0)
    return "row" if file.format in TABLES else "line"


def position(file: File, number: int | None, unit: str = "line") -> str:
    return file.name if number is None else f"{file.name}, {unit} {number}"


def refusal(where: str, problem: object) -> TokenmillError:
    return TokenmillError(f"{where}: {str(problem).rstrip('.')}.")
