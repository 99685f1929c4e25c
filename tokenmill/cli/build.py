from typing import Any

import click

from tokenmill.cli.options import RecipeCommand, recipe_from


@click.command("build", cls=RecipeCommand)
def command(**options: Any) -> None:
    """Tokenize sources into a folder that a trainer reads.

    Run the same command again to resume, or to bring the folder up to date.
    """
    recipe = recipe_from(options)
    from tokenmill.api import build

    build(recipe, progress=True)
