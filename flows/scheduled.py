"""A build that nobody starts by hand."""

from pathlib import Path
from typing import Any

from prefect import flow

from tokenmill.engine.recipe.loading import make_recipe, read_recipe_file
from tokenmill.flows.build import build_flow
from tokenmill.runtime.deployed import deployed_session, enter_folder, on_a_schedule
from tokenmill.runtime.prefect.task_runner import ShardRunner


@flow(name="tokenmill-scheduled-build", persist_result=False, task_runner=ShardRunner())
def scheduled_flow(recipe_file: str, settle: str | None = None, folder: str | None = None) -> dict[str, Any]:
    """Bring the output of a recipe file up to date.

    Args:
        recipe_file: A TOML or YAML recipe. Each run reads it afresh, and the server never sees what it holds.
        settle: In place of the recipe's own, such as 5m.
        folder: Relative paths start here.
    """
    enter_folder(folder)
    values = read_recipe_file(Path(recipe_file).expanduser())
    recipe = on_a_schedule(make_recipe(values | {"settle": settle} if settle else values))
    with deployed_session(recipe):
        return build_flow.fn(recipe.public())
