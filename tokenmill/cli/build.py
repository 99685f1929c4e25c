from typing import Any

from tokenmill.cli.options import recipe_command, recipe_from


@recipe_command("build")
def command(**options: Any) -> None:
    """Tokenize sources into a folder that a trainer reads.

    Run the same command again to resume, or to bring the folder up to date.
    """
    recipe = recipe_from(options)
    from tokenmill.api import build

    build(recipe, progress=True)
