"""Globs, the same for every backend: `*`, `?` and `[...]` within a name, and `**` for any folders."""

import glob
import re
from collections.abc import Callable, Container
from fnmatch import fnmatchcase

Parts = tuple[str, ...]
_WILDCARD = re.compile(r"[*?[]")
_CLUTTER = frozenset({"__MACOSX", "__pycache__", "_delta_log", "_temporary", "lost+found"})


def has_wildcards(text: str) -> bool:
    return bool(_WILDCARD.search(text))


def split_glob(path: str, exists: Callable[[str], bool] = lambda path: False) -> tuple[str, Parts]:
    """The folder before the first wildcard, with its final slash, and the pattern from there on.

    A name such as "[v1]" is no wildcard if it `exists`.
    """
    names = path.split("/")
    for depth, name in enumerate(names):
        if has_wildcards(name) and ("*" in name or not exists("/".join(names[: depth + 1]))):
            # As in a shell, a final slash asks for folders alone.
            pattern = (*filter(None, names[depth:-1]), names[-1] or "*")
            return "".join(f"{folder}/" for folder in names[:depth]), pattern
    return path, ()


def with_real_names(pattern: Parts, names: Container[str]) -> Parts:
    """The pattern, in which a part such as "[v1]" stands for itself if a file or folder is called that."""
    return tuple(glob.escape(part) if "*" not in part and part in names else part for part in pattern)


def _fits(name: str, part: str) -> bool:
    return name == part or fnmatchcase(name, part)


def matches(parts: Parts, pattern: Parts) -> bool:
    if not pattern or not parts:
        return not parts and all(part == "**" for part in pattern)
    if pattern[0] == "**":
        return matches(parts, pattern[1:]) or matches(parts[1:], pattern)
    return _fits(parts[0], pattern[0]) and matches(parts[1:], pattern[1:])


def covers(parts: Parts, pattern: Parts) -> bool:
    """Whether a path matches, or lies in a folder that does."""
    return any(matches(parts[:length], pattern) for length in range(len(parts), -1, -1))


def may_hold_matches(folder: Parts, pattern: Parts) -> bool:
    for name, wanted in zip(folder, pattern, strict=False):
        if wanted == "**":
            break
        if not _fits(name, wanted):
            return False
    return True


def is_hidden(name: str, pattern: Parts) -> bool:
    """As in a shell, only a pattern that starts with a dot asks for a name that does."""
    if name.startswith("."):
        return not any(part.startswith(".") and fnmatchcase(name, part) for part in pattern)
    return name in _CLUTTER and name not in pattern
