"""Requests to servers that fail now and then: which faults may pass, and how long to wait."""

import random
from collections.abc import Callable
from email.utils import parsedate_to_datetime
from time import sleep, time
from typing import Any, TypeVar

from tokenmill.engine.core.errors import TransientError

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
