"""The three ways in which work fails, which decide what happens next."""

import errno
from importlib import import_module
from types import ModuleType

_TRANSIENT_ERRNOS = {errno.EIO, errno.ESTALE, errno.EAGAIN, errno.EBUSY, errno.EHOSTUNREACH, errno.ENETUNREACH}


class TokenmillError(Exception):
    """Something that the user must put right. The message names the cause and the remedy."""


class Blocked(TokenmillError):
    """A service refuses all further requests, so the other files are not tried."""


class TransientError(Exception):
    """A fault that may be gone in a moment, so the task is retried."""


class StaleStateError(Exception):
    """What the build relied on no longer holds, so it goes through its stages again.

    Whoever raises this first removes or marks what was wrong. Everything else is then found in the cache.
    """


def is_transient(error: object) -> bool:
    if isinstance(error, TransientError | ConnectionError | TimeoutError):
        return True
    return isinstance(error, OSError) and error.errno in _TRANSIENT_ERRNOS


def import_extra(module: str, extra: str) -> ModuleType:
    """Import a library that only one of tokenmill's extras installs."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        if error.name != module.partition(".")[0]:
            raise
        raise TokenmillError(f"This needs {error.name}. In tokenmill's folder, run: pip install '.[{extra}]'") from None
