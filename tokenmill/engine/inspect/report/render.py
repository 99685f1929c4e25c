"""The report as a page and as Markdown. Names and corpus text are escaped for each, so they stay text."""

import base64
import functools
import re

import jinja2

from tokenmill.engine.core.display import printable
from tokenmill.engine.inspect.report.content import Plot, Report, ReportTable
from tokenmill.engine.inspect.rows import DecodedRow, Passage

_MAX_LABEL_LENGTH = 26
_PUNCTUATION = re.compile(r"[!-/:-@\[-`{-~]")


def _shortened(label: str) -> str:
    """Paths differ at their end."""
    return label if len(label) <= _MAX_LABEL_LENGTH else "…" + label[1 - _MAX_LABEL_LENGTH :]


@functools.cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.filters.update(shortened=_shortened, count="{:,}".format)
    return environment


def as_html(name: str, report: Report) -> str:
    return _templates().get_template("report.html.jinja").render(name=name, report=report, shown=_shown_passages)


def _shown_passages(row: DecodedRow) -> list[Passage | int]:
    """The documents of an excerpt, with a count in place of those that it skips whole."""
    shown: list[Passage | int] = []
    for passage in row.documents:
        if {stretch.kind for stretch in passage.stretches} != {"skipped"}:
            shown.append(passage)
        elif shown and isinstance(shown[-1], int):
            shown[-1] += 1
        else:
            shown.append(1)
    return shown


def as_markdown(report: Report) -> str:
    figures = ReportTable("", list(report.figures), [list(report.figures.values())])
    blocks = [_escaped(report.about), _table(figures)]
    if report.findings:
        blocks += ["## Worth a look", "\n".join(f"- {_escaped(finding)}" for finding in report.findings)]
    for table in (report.ledger, report.splits, report.sources):
        blocks += [f"## {table.title}", _table(table)]
    for plot in (report.shares, report.lengths, report.seconds):
        blocks += [f"## {plot.title}", _image(plot)]
    for row in report.samples:
        blocks.append(f"## Row {row.row:,} of {row.split}")
        for passage in _shown_passages(row):
            if isinstance(passage, int):
                blocks.append(f"… {passage:,} more …")
            else:
                origin = _escaped(f"{passage.file}, line {passage.line}")
                blocks += [f"**{origin}**", _fenced("".join(stretch.marked for stretch in passage.stretches))]
    return "\n\n".join(blocks)


def _escaped(text: str) -> str:
    return _PUNCTUATION.sub(r"\\\g<0>", " ".join(printable(text).split()))


def _fenced(text: str) -> str:
    fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", text))])
    return f"{fence}\n{printable(text)}\n{fence}"


def _table(table: ReportTable) -> str:
    head, *rows = ("| " + " | ".join(map(_escaped, cells)) + " |" for cells in (table.columns, *table.cells))
    return "\n".join([head, "|:--|" + "--:|" * (len(table.columns) - 1), *rows])


def _image(plot: Plot) -> str:
    drawing = _templates().get_template("plot.svg.jinja").render(plot=plot)
    return f"![{plot.title}](data:image/svg+xml;base64,{base64.b64encode(drawing.encode()).decode()})"
