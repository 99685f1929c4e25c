"""The one flow that every recipe runs through."""

from typing import Any

from prefect import flow

from tokenmill.engine.pipeline.build import run_build
from tokenmill.engine.recipe import Recipe
from tokenmill.runtime.prefect.task_runner import ShardRunner
from tokenmill.tasks.context import flow_context


@flow(name="tokenmill-build", persist_result=False, task_runner=ShardRunner())
def build_flow(recipe: Recipe) -> dict[str, Any]:
    """Turn raw text into training-ready token data."""
    with flow_context(recipe) as context:
        return run_build(context)
