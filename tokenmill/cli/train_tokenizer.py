from typing import Any

import click

from tokenmill.cli.options import RecipeCommand, given_values
from tokenmill.engine.recipe.inputs import InputOptions
from tokenmill.engine.recipe.loading import make_recipe
from tokenmill.engine.recipe.running import RunOptions
from tokenmill.engine.recipe.shaping import ShapingOptions
from tokenmill.engine.recipe.training import DEFAULT_VOCAB_SIZE, TrainingOptions

# Of the options that choose and order documents, only those of the split have a say in training.
_UNUSED = ShapingOptions.model_fields.keys() - {"validation", "test", "split_seed"}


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


command.params = [parameter for parameter in command.params if parameter.name not in _UNUSED]
