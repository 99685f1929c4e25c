from typing import Any

import click

from tokenmill.cli.options import RecipeCommand, given_values
from tokenmill.engine.recipe.inputs import InputOptions
from tokenmill.engine.recipe.loading import make_recipe
from tokenmill.engine.recipe.running import RunOptions
from tokenmill.engine.recipe.shaping import ShapingOptions
from tokenmill.engine.recipe.training import DEFAULT_VOCAB_SIZE, TrainingOptions

_SPLIT_OPTIONS = {"validation", "test", "split_seed"}


@click.command("train-tokenizer", cls=RecipeCommand, groups=(InputOptions, TrainingOptions, ShapingOptions, RunOptions))
@click.option("--out", metavar="PATH", help="A file that ends in .model, or a folder for tokenizer.model.")
def command(**options: Any) -> None:
    """Train a SentencePiece tokenizer.

    It learns from the sources' training split, reading text files line by line. It is the model that
    `tokenmill build` trains when given the same options and that --text-unit.
    """
    values = given_values(options)
    recipe = make_recipe(values if values.get("tokenizer") else {"vocab_size": DEFAULT_VOCAB_SIZE} | values)
    from tokenmill.train import train_tokenizer

    train_tokenizer(recipe, progress=True)


# Of the options that choose and order documents, only the split has a say in training.
command.params = [
    each for each in command.params if each.name not in ShapingOptions.model_fields.keys() - _SPLIT_OPTIONS
]
