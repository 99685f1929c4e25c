"""Recipes from files and loose values, with errors that a user can act on."""

import difflib
import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.recipe import Recipe, Source
from tokenmill.engine.recipe.base import flag
from tokenmill.engine.recipe.inputs import with_underscores

RECIPE_SUFFIXES = (".toml", ".yaml", ".yml")
_LARGEST_FILE = 16 << 20
_KEY = re.compile(r"""(?m)^(?:\[\[|\{\s*)?["']?([\w-]+)["']?[ \t]*(?:[:=]|\]\])""")


def is_recipe_file(path: str) -> bool:
    """Goes by its keys without parsing it, so that a recipe with a mistake in it is still one."""
    if not path.lower().endswith(RECIPE_SUFFIXES) or not os.path.isfile(path):  # noqa: PTH113 - Path may raise
        return False
    with Path(path).open(encoding="utf-8-sig", errors="replace") as file:
        keys = {key.replace("-", "_") for key in _KEY.findall(file.read(1 << 16))}
    return bool(keys & {"sources", "tokenizer"}) or (len(keys) > 1 and keys <= Recipe.model_fields.keys())


def check_not_a_recipe(path: str) -> None:
    if is_recipe_file(path):
        raise TokenmillError(
            f"{path} is a recipe, not data. Run it with --recipe {path}, or to tokenize it, pass --input-format text."
        )


def read_recipe_file(path: Path) -> dict[str, Any]:
    """The values in a TOML or YAML file, whose keys may use dashes as the options do."""
    if path.suffix.lower() not in RECIPE_SUFFIXES:
        raise TokenmillError(f"{path}: a recipe file must end in .toml, .yaml or .yml.")
    try:
        if path.stat().st_size > _LARGEST_FILE:
            raise ValueError(f"it is larger than the limit of {_LARGEST_FILE >> 20} MiB")
        text = path.read_text(encoding="utf-8-sig")
        values = tomllib.loads(text) if path.suffix.lower() == ".toml" else _load_yaml(text)
    except UnicodeDecodeError:
        raise TokenmillError(f"The recipe {path} is not UTF-8. Save it as UTF-8.") from None
    except RecursionError:
        raise TokenmillError(f"The recipe {path} is nested too deeply: its options need three levels.") from None
    except (OSError, ValueError) as error:
        raise TokenmillError(f"Cannot read the recipe {path}: {getattr(error, 'strerror', error)}.") from None
    if not isinstance(values, dict):
        raise TokenmillError(f"{path} must hold keys and values, such as sources, tokenizer and out.")
    try:
        # A key with nothing after it is unset.
        return {key: value for key, value in with_underscores(values).items() if value is not None}
    except ValueError as error:
        raise TokenmillError(f"Cannot read the recipe {path}: {error}.") from None


def _load_yaml(text: str) -> Any:
    """Scalars stay text, as on the command line: YAML would make `no` false, `010` eight and `1.10` a number."""
    import yaml

    class Loader(yaml.SafeLoader):
        def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
            node, seen = super().compose_mapping_node(anchor), set()
            for key, _ in node.value:
                if isinstance(key, yaml.ScalarNode):
                    if key.value in seen:
                        raise ValueError(f"line {key.start_mark.line + 1} sets {key.value!r} a second time")
                    seen.add(key.value)
            return node

    Loader.yaml_implicit_resolvers = {
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }
    try:
        return yaml.load(text, Loader)
    except yaml.MarkedYAMLError as error:
        # Its own message quotes the line, which may hold a password.
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = "; put a glob that starts with * in quotes" if "alias" in f"{error.context} {error.problem}" else ""
        raise ValueError(f"line {line} is not valid YAML ({error.problem}{hint})") from None
    except yaml.YAMLError:
        raise ValueError("it holds a control character") from None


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
    if names == ["sources"] and error["type"] == "value_error":
        return f"A source: {message}"
    if error["type"] == "extra_forbidden":
        close = difflib.get_close_matches(names[-1], (Source if len(names) > 1 else Recipe).model_fields, n=1)
        return f"Unknown key {'.'.join(names)!r}." + "".join(f" Did you mean {name!r}?" for name in close)
    if names == ["sources"] and error["type"] in ("missing", "too_short"):
        return "Name at least one source: a file, folder, glob or URL."
    name = flag(names[0]) if len(names) == 1 else ".".join(names)
    return f"{name} is required." if error["type"] == "missing" else f"{name}: {message}"
