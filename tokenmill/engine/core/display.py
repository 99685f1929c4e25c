"""Text and figures as a terminal or a page shows them."""

import unicodedata
from collections.abc import Sequence


def printable(text: str) -> str:
    """Spell out the characters that would be lost, steer a terminal or reorder the text around them."""
    return "".join(ascii(char)[1:-1] if _is_unruly(char) else char for char in text)


def _is_unruly(char: str) -> bool:
    overrides = unicodedata.bidirectional(char) in ("LRO", "RLO")
    return overrides or (char not in "\n\t" and unicodedata.category(char) in ("Cc", "Cs"))


def some_names(names: Sequence[str], limit: int = 5) -> str:
    """Such as "a, b and 3 more"."""
    return ", ".join(names[:limit]) + (f" and {len(names) - limit:,} more" if len(names) > limit else "")


def format_size(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if size < 1000 or unit == "TB":
            break
        size /= 1000
    return f"{size:,.{0 if unit == 'B' else 1}f} {unit}"
