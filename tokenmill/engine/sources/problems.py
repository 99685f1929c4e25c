"""The limits on a record, and the ways in which input is bad."""

from collections.abc import Iterable
from itertools import islice

from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.sources.model import File

MAX_RECORD = 64 << 20
TOO_LARGE = f"the record is larger than the limit of {MAX_RECORD >> 20} MiB"
TOO_DEEP = "the record is nested too deeply; the limit is above 500 levels"
NO_FIELD = "there is no field"


class BadRecord(Exception):
    """One record is bad, and the others can still be read."""


class Unreadable(Exception):
    """The file cannot be read from here on, so not even --on-bad-record skip goes on."""

    def __init__(self, problem: str, line: int | None = None) -> None:
        super().__init__(problem)
        self.line = line
        """Counted as in `Records`, if the problem has a position."""


def position(file: File, number: int | None, unit: str = "line") -> str:
    return file.name if number is None else f"{file.name}, {unit} {number}"


def refusal(where: str, problem: object) -> TokenmillError:
    return TokenmillError(f"{where}: {str(problem).rstrip('.')}.")


def not_decodable(encoding: str) -> str:
    return f"it is not valid {encoding.upper()} (if the file has another encoding, name it with --encoding)"


def missing_field(field: str, present: Iterable[object]) -> str:
    names = ", ".join(repr(str(name)[:60]) for name in islice(present, 30))
    if not names:
        return f"{NO_FIELD} {field!r}, nor any other"
    return f"{NO_FIELD} {field!r}; --field can name one of {names}"


def excerpt(record: bytes | str) -> str:
    head = record[:200]
    return head.decode(errors="backslashreplace") if isinstance(head, bytes) else head
