"""Reading the start of a file to which another process is appending."""

import io
import os
from contextlib import suppress
from typing import Any

from msgspec import structs

from tokenmill.engine.core.files import checksum_range
from tokenmill.engine.sources.model import File

_TAIL_SIZE = 1 << 14


def _tail_checksum(path: str, size: int) -> str:
    """Of the bytes just before an offset. Appending leaves it alone; cutting or rewriting the file does not."""
    return checksum_range(path, max(0, size - _TAIL_SIZE), min(size, _TAIL_SIZE))


def first_bytes(file: File, size: int) -> File:
    """The start of a local file, which stays readable while the file grows."""
    return structs.replace(file, size=size, signature=f"{file.signature}-{size}", tail=_tail_checksum(file.path, size))


def has_only_grown(file: File) -> bool:
    with suppress(FileNotFoundError):
        return _tail_checksum(file.path, file.size) == file.tail
    return False


class FirstBytes(io.RawIOBase):
    """A file that ends at a given size."""

    def __init__(self, stream: io.FileIO, size: int) -> None:
        self._file, self._size = stream, size

    def readinto(self, buffer: Any) -> int:
        return self._file.readinto(memoryview(buffer)[: max(0, self._size - self._file.tell())]) or 0

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self._file.seek(offset, whence)
