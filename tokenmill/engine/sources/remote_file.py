"""Reading over a network that fails: back-off, and transfers that go on where they stopped."""

import io
import random
from collections.abc import Callable, Generator
from email.utils import parsedate_to_datetime
from time import sleep, time
from typing import Any, TypeVar

from tokenmill.engine.core.errors import StaleStateError, TransientError
from tokenmill.engine.recipe.job import Job
from tokenmill.engine.sources.backends import address_of, remote_place
from tokenmill.engine.sources.model import File

Result = TypeVar("Result")
DELAYS = (0.2, 0.5, 1.0, 2.0, 4.0)
TRANSIENT_STATUSES = frozenset({408, 425, 429, 500, 502, 503, 504})
_LONGEST_WAIT = 600


class Interrupted(TransientError):
    """A request failed in a way that may pass."""

    def __init__(self, message: str, retry_after: str | None = None, *, final: bool = False) -> None:
        super().__init__(message)
        self.retry_after, self.final = retry_after, final


class Unreachable(Interrupted):
    """No server answered, as on a node without a network."""


def changed(file: File) -> StaleStateError:
    return StaleStateError(f"{file.name} changed while it was fetched")


def retry_after(status: int, headers: Any) -> str | None:
    """How long a server asks us to wait. The Hub says so only in `RateLimit`, which it sends with every answer."""
    if status == 429 and "RateLimit" in headers:
        from huggingface_hub.utils import parse_ratelimit_headers

        if (limit := parse_ratelimit_headers(headers)) and limit.remaining == 0:
            return str(limit.reset_in_seconds + 1)
    return headers.get("Retry-After")


def _seconds(retry_after: str | None) -> float:
    try:
        if retry_after and not retry_after.strip().isdigit():
            return parsedate_to_datetime(retry_after).timestamp() - time()
        return float(retry_after or 0)
    except ValueError:
        return 0


def with_retries(request: Callable[[], Result]) -> Result:
    for delay in DELAYS:
        try:
            return request()
        except Interrupted as fault:
            if fault.final:
                raise
            sleep(max(delay * random.uniform(1, 1.5), min(_seconds(fault.retry_after), _LONGEST_WAIT)))
    return request()


class RemoteFile(io.RawIOBase):
    """A remote file that reads like a local one. Any progress renews its patience."""

    def __init__(self, job: Job, file: File) -> None:
        self._file, self._address = file, address_of(job.recipe, file.origin)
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

    def read_some(self, most: int | None = None) -> memoryview:
        """The next bytes as they arrive, which are none only at the end."""
        self._held = self._held or memoryview(with_retries(self._next_chunk))
        chunk = self._held[:most]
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
        self._chunks = self._chunks or remote_place(self._file.place).chunks(self._address, self._file, self._position)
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
