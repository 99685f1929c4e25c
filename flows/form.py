"""A build that the UI starts, from a form or from a schedule of one."""

from typing import Any

from prefect import flow
from prefect.runtime import deployment

from tokenmill.engine.recipe.loading import make_recipe
from tokenmill.flows.build import build_flow
from tokenmill.runtime.deployed import deployed_session, enter_folder
from tokenmill.runtime.prefect.forms import FORMS
from tokenmill.runtime.prefect.task_runner import ShardRunner


@flow(name=build_flow.name, persist_result=False, task_runner=ShardRunner())
def form_flow(recipe: dict[str, Any], folder: str | None = None) -> dict[str, Any]:
    """Turn raw text into training-ready token data."""
    enter_folder(folder)
    # Only the Custom run page fills in a form's defaults. Schedules, automations and the API do not.
    preset = next(form.values for form in FORMS if form.name == deployment.get_name())
    whole = make_recipe(preset | {name: value for name, value in recipe.items() if value is not None})
    with deployed_session(whole):
        return build_flow.fn(whole.public())
