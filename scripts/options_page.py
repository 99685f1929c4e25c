"""Rewrite the tables in docs/recipes.md from the recipe's fields. Run it after changing an option."""

from pathlib import Path
from typing import Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from tokenmill.cli.options import default_text, help_text, plain_type
from tokenmill.engine.recipe import GROUPS, Source
from tokenmill.engine.recipe.loading import flag

PAGE = Path(__file__).parents[1] / "docs" / "recipes.md"
MARKER = "<!-- The rest is written by scripts/options_page.py. -->\n"


def _row(name: str, field: FieldInfo) -> str:
    kind = plain_type(field.annotation)
    text = help_text(field).replace("|", "\\|").replace("<", "&lt;").replace("*", "\\*")
    if get_origin(kind) is Literal:
        text += " One of " + ", ".join(f"`{value}`" for value in get_args(kind)) + "."
    default = "required" if field.is_required() else default_text(field)
    return f"| `{name}` | {default} | {text} |\n"


def _table(heading: str, column: str, fields: dict[str, FieldInfo]) -> str:
    rows = "".join(_row(name, field) for name, field in fields.items())
    return f"\n## {heading}\n\n| {column} | Default | Meaning |\n|---|---|---|\n{rows}"


def render() -> str:
    page = PAGE.read_text().partition(MARKER)[0] + MARKER
    for group in GROUPS:
        fields = {"SOURCE..." if name == "sources" else flag(name): each for name, each in group.model_fields.items()}
        page += _table(group.__doc__ or "", "Option", fields)
    keys = {name: field for name, field in Source.model_fields.items() if not field.exclude}
    return page + _table("Keys of one source", "Key", keys)


if __name__ == "__main__":
    PAGE.write_text(render())
