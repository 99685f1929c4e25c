"""A remote file that reads like a local one. A transfer that breaks goes on where it stopped."""

import io
from collections.abc import Callable, Generator
from typing import Any

from tokenmill.engine.core.errors import StaleStateError
from tokenmill.engine.core.retries import Interrupted, with_retries
from tokenmill.engine.sources.model import File


def changed(file: File) -> StaleStateError:
    return StaleStateError(f"{file.name} changed while it was fetched")


class RemoteFile(io.RawIOBase):
    """Every chunk that arrives starts the count of retries again."""

    def __init__(self, file: File, chunks_from: Callable[[int], Generator[bytes, None, None]]) -> None:
        self._file, self._chunks_from = file, chunks_from
        self._chunks: Generator[bytes, None, None] | None = None
        self._held = memoryview(b"")
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        target = offset + (0, self._position, self._file.size)[whence]
        if 0 <= target - self._position <= len(self._held):
            self._held = self._held[target - self._position :]
        else:
            self._hang_up()
        self._position = target
        return target

    def read_some(self, max_size: int | None = None) -> memoryview:
        """The next bytes as they arrive, which are none only at the end."""
        self._held = self._held or memoryview(with_retries(self._next_chunk))
        chunk = self._held[:max_size]
        self._held, self._position = self._held[len(chunk) :], self._position + len(chunk)
        return chunk

    def readinto(self, buffer: Any) -> int:
        view, count = memoryview(buffer), 0
        while count < len(view) and (chunk := self.read_some(len(view) - count)):
            view[count : count + len(chunk)] = chunk
            count += len(chunk)
        return count

    def _next_chunk(self) -> bytes:
        size = self._file.size  # 0 where the server does not say.
        if size and self._position >= size:
            return b""
        self._chunks = self._chunks or self._chunks_from(self._position)
        try:
            chunk = next(self._chunks, b"")
            if size and not chunk:
                raise Interrupted(f"{self._file.name}: the server hung up after {self._position:,} of {size:,} bytes.")
        except Interrupted:
            self._hang_up()
            raise
        if size and self._position + len(chunk) > size:
            raise changed(self._file)
        return chunk

    def _hang_up(self) -> None:
        if self._chunks:
            self._chunks.close()
        self._chunks, self._held = None, memoryview(b"")

    def close(self) -> None:
        self._hang_up()
        super().close()
