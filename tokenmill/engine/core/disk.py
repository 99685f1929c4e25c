"""Look-ups on the local disk that many stages share."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from tokenmill.engine.core.files import decode_checked


def read_checked(path: Path, kind: Any) -> Any:
    """The record that `encode_checked` wrote to this file, or None if it is missing or damaged."""
    try:
        return decode_checked(path.read_text("utf-8"), kind)
    except (FileNotFoundError, ValueError):
        return None


def nearest_existing(path: Path) -> Path:
    """An absolute path, or the first of its parents that exists, if only as a broken link."""
    return next(filter(os.path.lexists, (path, *path.parents)))


def size_on_disk(folder: Path) -> int:
    size = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                status = Path(parent, name).lstat()
                size += min(status.st_size, status.st_blocks * 512)
    return size


def user_cache() -> Path:
    """tokenmill's folder among the user's caches. For a user without a home it is not absolute."""
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "tokenmill")  # noqa: PTH111
