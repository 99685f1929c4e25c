"""Tokenizer training on its own."""

from pathlib import Path

from prefect import flow

from tokenmill.engine.encode.training.model import check_not_overwriting, publish
from tokenmill.engine.pipeline.context import Context, conduct
from tokenmill.engine.pipeline.download import list_sources
from tokenmill.engine.pipeline.train import train
from tokenmill.engine.recipe import Recipe
from tokenmill.runtime.runner import ShardRunner


@flow(name="tokenmill-train-tokenizer", persist_result=False, task_runner=ShardRunner())
def train_flow(recipe: Recipe, paths: list[Path]) -> None:
    """Train the recipe's SentencePiece models, and write them to `paths`."""

    def stages(context: Context) -> None:
        folders = context.job.folders
        check_not_overwriting(folders, paths)
        train(context, list_sources(context))
        cached = [Path(context.job.trained[columns[0]]) for columns in recipe.trained_columns]
        publish(folders, dict(zip(paths, cached, strict=True)))
        context.session.cache.finish()
        context.session.reporter.finish([*(f"Wrote {path}" for path in paths), *context.notes])

    with conduct(recipe) as context:
        context.until_settled(stages)
