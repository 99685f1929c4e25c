"""Tokenizer training on its own."""

from pathlib import Path

from prefect import flow

from tokenmill.engine.pipeline.train import run_training
from tokenmill.engine.recipe import Recipe
from tokenmill.runtime.prefect.task_runner import ShardRunner
from tokenmill.tasks.context import flow_context


@flow(name="tokenmill-train-tokenizer", persist_result=False, task_runner=ShardRunner())
def train_flow(recipe: Recipe, paths: list[Path]) -> None:
    """Train the recipe's SentencePiece models, and write them to `paths`."""
    with flow_context(recipe) as context:
        run_training(context, paths)
