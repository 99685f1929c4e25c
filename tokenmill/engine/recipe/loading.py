"""Recipes from files and loose values, with errors that a user can act on."""

import difflib
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from tokenmill.engine.errors import TokenmillError
from tokenmill.engine.recipe import Recipe, Source


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def read_recipe_file(path: Path) -> dict[str, Any]:
    """The values in a TOML or YAML file, whose keys may use dashes as the options do."""
    import yaml

    if path.suffix.lower() not in (".toml", ".yaml", ".yml"):
        raise TokenmillError(f"{path}: a recipe file must end in .toml, .yaml or .yml.")
    try:
        text = path.read_text(encoding="utf-8-sig")
        values = tomllib.loads(text) if path.suffix.lower() == ".toml" else yaml.safe_load(text)
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise TokenmillError(f"Cannot read the recipe {path}: {error}") from None
    if not isinstance(values, dict):
        raise TokenmillError(f"{path} must hold keys and values, such as sources, tokenizer and out.")
    return {str(key).replace("-", "_"): value for key, value in values.items()}


def make_recipe(values: Mapping[str, Any]) -> Recipe:
    try:
        return Recipe.model_validate(values)
    except ValidationError as error:
        raise TokenmillError("\n".join(map(_explain, error.errors(include_url=False)))) from None


def _explain(error: Mapping[str, Any]) -> str:
    """Never echoes the value, which may be a URL with a password."""
    names = [part for part in error["loc"] if isinstance(part, str)]
    message = error["msg"].removeprefix("Value error, ")
    if not names:
        return message
    if error["type"] == "extra_forbidden":
        close = difflib.get_close_matches(names[-1], (Source if len(names) > 1 else Recipe).model_fields, n=1)
        return f"Unknown key {'.'.join(names)!r}." + "".join(f" Did you mean {name!r}?" for name in close)
    if names == ["sources"] and error["type"] in ("missing", "too_short"):
        return "Name at least one source: a file, folder, glob or URL."
    name = flag(names[0]) if len(names) == 1 else ".".join(names)
    return f"{name} is required." if error["type"] == "missing" else f"{name}: {message}"
