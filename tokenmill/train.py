"""Train a tokenizer from Python."""

from pathlib import Path

from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.pipeline.reporter import Reporter
from tokenmill.engine.recipe import Recipe
from tokenmill.engine.recipe.job import PRIVATE_FOLDER
from tokenmill.runtime.launch import launch
from tokenmill.runtime.terminal import terminal_reporter


def placed(recipe: Recipe) -> tuple[Recipe, list[Path]]:
    """The recipe with its own files out of the way and text read by line, and the path of each of its models."""
    out = Path(recipe.out).expanduser().resolve()
    first = out if out.suffix == ".model" else out / "tokenizer.model"
    paths = [first, first.with_name(f"target_{first.name}")][: len(recipe.trained_columns)]
    manifest_dir = recipe.manifest_dir or str(first.parent / PRIVATE_FOLDER / first.name)
    changes = {"out": str(first.parent), "manifest_dir": manifest_dir, "text_unit": recipe.text_unit or "line"}
    return recipe.model_copy(update=changes), paths


def train_tokenizer(recipe: Recipe, *, progress: bool = False) -> list[Path]:
    """Train the models that a build of this recipe would, and return their paths.

    `out` is a path that ends in .model, or a folder for tokenizer.model. A second model, for the target side, has
    target_ before the same name.
    """
    if not recipe.trained_columns:
        raise TokenmillError("This recipe trains no tokenizer. Set --vocab-size, and leave --tokenizer out.")
    recipe, paths = placed(recipe)
    with launch(recipe, terminal_reporter() if progress else Reporter()) as run:
        from tokenmill.flows.train import train_flow

        run(train_flow, recipe.as_flow_parameter(), paths)
    return paths
