"""Globs, the same for every place: `*`, `?` and `[...]` within a name, and `**` for any folders."""

import re
from fnmatch import fnmatchcase

Parts = tuple[str, ...]
_WILDCARD = re.compile(r"[*?[]")
_CLUTTER = frozenset({"__MACOSX", "__pycache__", "_delta_log", "_temporary", "lost+found"})


def has_wildcards(text: str) -> bool:
    return bool(_WILDCARD.search(text))


def split_glob(path: str) -> tuple[str, Parts]:
    """The folder before the first wildcard, with its final slash, and the pattern from there on."""
    wildcard = _WILDCARD.search(path)
    border = path.rfind("/", 0, wildcard.start()) + 1 if wildcard else len(path)
    return path[:border], tuple(filter(None, path[border:].split("/")))


def matches(parts: Parts, pattern: Parts) -> bool:
    if not pattern or not parts:
        return not parts and all(each == "**" for each in pattern)
    if pattern[0] == "**":
        return matches(parts, pattern[1:]) or matches(parts[1:], pattern)
    return fnmatchcase(parts[0], pattern[0]) and matches(parts[1:], pattern[1:])


def covers(parts: Parts, pattern: Parts) -> bool:
    """Whether a path matches, or lies in a folder that does."""
    return any(matches(parts[:length], pattern) for length in range(len(parts), -1, -1))


def may_hold_matches(folder: Parts, pattern: Parts) -> bool:
    for name, wanted in zip(folder, pattern, strict=False):
        if wanted == "**":
            break
        if not fnmatchcase(name, wanted):
            return False
    return True


def is_hidden(name: str, pattern: Parts) -> bool:
    """As in a shell, only a pattern that starts with a dot asks for a name that does."""
    if name.startswith("."):
        return not any(each.startswith(".") and fnmatchcase(name, each) for each in pattern)
    return name in _CLUTTER and name not in pattern
