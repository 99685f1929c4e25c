import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from tokenmill.cli.options import RecipeCommand, recipe_from
from tokenmill.cli.printing import echo, echo_json, json_option, table_lines
from tokenmill.engine.core.display import format_size

if TYPE_CHECKING:
    from tokenmill.engine.pipeline.planning.plan import Plan


@click.command("plan", cls=RecipeCommand)
@json_option
def command(as_json: bool, **options: Any) -> None:
    """Say what a build would make and cost, from a sample.

    Takes the arguments of build, and writes no output. Exits with 1 if it finds anything that would fail.
    """
    recipe = recipe_from(options)
    from tokenmill.engine.pipeline.planning.plan import make_plan
    from tokenmill.runtime.workers.local import usable_cores

    plan = make_plan(recipe, usable_cores())
    if as_json:
        echo_json(plan)
    else:
        echo([*_figures(plan), *(f"Note: {note}" for note in plan.notes)])
        echo([f"Would fail: {problem}" for problem in plan.problems] or ["Found nothing that would fail."])
    sys.exit(0 if plan.ok else 1)


def _figures(plan: "Plan") -> Iterator[str]:
    if plan.disk is None or plan.seconds is None:
        return
    yield "From all of the input:" if plan.exact else "Estimated from a sample of the input:"
    sources = [["source", "files", "size", "cached", "documents", "tokens", "epochs"]]
    for source in plan.sources:
        figures = [f"{source.cached:.0%}", f"{source.documents:,}", f"{source.tokens:,}", f"{source.epochs:.2f}"]
        sources.append([source.source, f"{source.files:,}", format_size(source.bytes), *figures])
    splits = [["split", "documents", "tokens", "rows", "padding"]]
    for name, split in plan.splits.items():
        padding = split["padding"] / (split["padding"] + split["tokens"] or 1)
        splits.append([name, *(f"{split[unit]:,}" for unit in splits[0][1:4]), f"{padding:.2%}"])
    yield from ["", *table_lines(sources), "", *table_lines(splits), ""]

    sizes = {"of output": plan.disk.output, "more in the cache": plan.disk.cache, "while it runs": plan.disk.temporary}
    sizes["more in the Hugging Face cache"] = plan.disk.hub_cache
    needs = ", ".join(f"{format_size(size)} {name}" for name, size in sizes.items() if size)
    yield "dropped  " + (", ".join(f"{count:,} {reason}" for reason, count in plan.dropped.items()) or "nothing")
    yield f"disk     {needs or 'nothing'}" + (f"; {format_size(plan.free)} is free" if plan.free else "")
    yield f"time     about {_duration(plan.seconds)}; workers: {plan.workers}; engine: {plan.engine}"
    if plan.up_to_date:
        yield "The output is up to date, so the build would keep it."


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"
