from typing import Any

import click

from tokenmill.cli.options import recipe_command, recipe_from
from tokenmill.engine.core.display import printable


@recipe_command("download")
def command(**options: Any) -> None:
    """Fetch the sources and the tokenizer.

    A build with the same arguments then needs no network.
    """
    recipe = recipe_from(options)
    from tokenmill.engine.pipeline.prefetch import prefetch

    for line in prefetch(recipe):
        click.echo(printable(line))
