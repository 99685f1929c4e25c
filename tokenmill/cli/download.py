from typing import Any

import click

from tokenmill.cli.options import RecipeCommand, recipe_from
from tokenmill.cli.printing import echo


@click.command("download", cls=RecipeCommand)
def command(**options: Any) -> None:
    """Fetch the sources and the tokenizer.

    A build with the same arguments then needs no network.
    """
    recipe = recipe_from(options)
    from tokenmill.engine.pipeline.prefetch import prefetch

    for line in prefetch(recipe):
        echo([line])
