"""What the commands that only look at things share."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

import click

from tokenmill.engine.core.display import printable

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object instead.")


def echo(lines: Iterable[str]) -> None:
    click.echo(printable("\n".join(lines)))


def echo_json(content: Any) -> None:
    import msgspec

    # As ASCII, since JSON leaves some of the characters that steer a terminal unescaped.
    click.echo(json.dumps(msgspec.to_builtins(content)))


def table_lines(rows: Sequence[Sequence[str]]) -> list[str]:
    """Names to the left, and figures to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows]
