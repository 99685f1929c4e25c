"""An engine that gets every character right, but forgets two tabs after a newline."""

from types import SimpleNamespace

VERSION = "1"


def load(reference):
    return SimpleNamespace(encode=lambda texts: reference.encode([text.replace(b"\n\t\v", b"\n") for text in texts]))
