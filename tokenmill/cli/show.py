import sys
from typing import TYPE_CHECKING, Any

import click

from tokenmill.cli.printing import echo, echo_json, json_option, table_lines
from tokenmill.engine.core.display import printable

if TYPE_CHECKING:
    from tokenmill.engine.inspect.finished import FinishedBuild
    from tokenmill.engine.inspect.rows import DecodedRow, Stretch


@click.command("show")
@click.argument("folder", metavar="DIR")
@click.argument("row", type=int, required=False)
@click.option("--split", type=click.Choice(["train", "validation", "test"]), default="train", help="The row's split.")
@click.option("--color/--no-color", default=None, help="By default, colours are used on a terminal.")
@json_option
def command(folder: str, row: int | None, split: str, color: bool | None, as_json: bool) -> None:
    """Print a build's summary, or trace one row to its text.

    ROW counts from 0, through all the files of a split. Special tokens and padding are shown in ⟦brackets⟧, and each
    document under its source file and line.
    """
    from tokenmill.engine.inspect.finished import FinishedBuild
    from tokenmill.engine.inspect.rows import decode_row

    build = FinishedBuild.open(folder)
    if row is None:
        _show_summary(build, as_json)
    elif as_json:
        echo_json(decode_row(*build.find_row(split, row)))
    else:
        _show_row(decode_row(*build.find_row(split, row)), sys.stdout.isatty() if color is None else color)


def _show_summary(build: "FinishedBuild", as_json: bool) -> None:
    from tokenmill.engine.inspect.report.content import Report

    report = Report(build.manifest)
    if as_json:
        summary = _without(build.manifest.as_dict(), "files", "support_files", "checksum", "manifest_checksum")
        summary["splits"] = {name: _without(split, "parts") for name, split in summary["splits"].items()}
        summary["inputs"] = [_without(source, "files") for source in summary["inputs"]]
        echo_json(summary | {"findings": report.findings})
        return
    lines = [
        f"{build.manifest_dir}: {report.about}",
        ", ".join(f"{value} {name}" for name, value in report.figures.items()),
    ]
    for table in (report.splits, report.ledger, report.sources):
        lines += ["", *table_lines([table.columns, *table.cells])]
    if report.findings:
        lines += ["", "Worth a look:", *(f"  {finding}" for finding in report.findings)]
    echo(lines)


def _without(values: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name not in names}


def _show_row(row: "DecodedRow", color: bool) -> None:
    padding = f" and {row.padding:,} of padding" if row.padding else ""
    echo([f"Row {row.row} of {row.split}: {row.tokens:,} tokens{padding}, in {row.file} (row {row.row_in_file} there)"])
    if any(stretch.trained is not None for passage in row.documents for stretch in passage.stretches):
        echo(["The model learns from " + ("the tokens in green." if color else "the tokens between ⟪ and ⟫.")])
    for passage in row.documents:
        resumed = f", from its token {passage.offset:,}" if passage.offset else ""
        heading = f"── {passage.file}, line {passage.line}{resumed}: {passage.tokens:,} tokens at {passage.position:,}"
        text = "".join(_styled(stretch, color) for stretch in passage.stretches).replace("⟫⟪", "")
        click.echo(f"\n{click.style(printable(heading), bold=True)}\n{text}", color=color)


def _styled(stretch: "Stretch", color: bool) -> str:
    text = printable(stretch.marked)
    if stretch.trained:
        return click.style(text, fg="green", bold=stretch.kind == "special") if color else f"⟪{text}⟫"
    return text if stretch.kind == "text" else click.style(text, fg="cyan", dim=stretch.kind == "padding")
