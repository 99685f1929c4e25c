"""Run a recipe from Python."""

from typing import Any

from tokenmill.engine.pipeline.reporter import Reporter
from tokenmill.engine.recipe import Recipe
from tokenmill.runtime.launch import launch
from tokenmill.runtime.terminal import terminal_reporter


def build(recipe: Recipe, *, progress: bool = False) -> dict[str, Any]:
    """Build a recipe's output folder, or bring it up to date, and return its manifest.

    With `progress`, show what the command shows. Raises TokenmillError for anything that the caller must fix.
    """
    with launch(recipe, terminal_reporter() if progress else Reporter()) as run:
        # Imported only now, while the server and the workers start.
        from tokenmill.flows.build import build_flow

        return run(build_flow, recipe.as_flow_parameter())
