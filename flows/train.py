"""Tokenizer training on its own."""

from pathlib import Path

from prefect import flow

from tokenmill.engine.encode.training.model import publish, refuse_foreign
from tokenmill.engine.pipeline.context import Conductor, conduct
from tokenmill.engine.pipeline.download import list_sources
from tokenmill.engine.pipeline.train import train
from tokenmill.engine.recipe import Recipe
from tokenmill.runtime.runner import ShardRunner


@flow(name="tokenmill-train-tokenizer", persist_result=False, task_runner=ShardRunner())
def train_flow(recipe: Recipe, paths: list[Path]) -> None:
    """Train the recipe's SentencePiece models, and write them to `paths`."""

    def stages(conductor: Conductor) -> None:
        folders = conductor.job.folders
        refuse_foreign(folders, paths)
        train(conductor, list_sources(conductor))
        cached = [Path(conductor.job.trained[columns[0]]) for columns in recipe.trained_columns]
        publish(folders, dict(zip(paths, cached, strict=True)))
        conductor.session.cache.finish()
        conductor.session.reporter.finish([*(f"Wrote {path}" for path in paths), *conductor.notes])

    with conduct(recipe) as conductor:
        conductor.until_settled(stages)
