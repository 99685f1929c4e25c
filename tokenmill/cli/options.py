"""Command-line options made from the recipe's fields."""

import types
from pathlib import Path
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import click
from pydantic import ByteSize
from pydantic.fields import FieldInfo

from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.recipe import GROUPS, Recipe
from tokenmill.engine.recipe.base import Options
from tokenmill.engine.recipe.loading import check_not_a_recipe, flag, make_recipe, read_recipe_file
from tokenmill.engine.recipe.urls import without_credentials

_METAVARS = {int: "N", float: "X", ByteSize: "SIZE"}


def plain_type(annotation: Any) -> Any:
    """A field's type without `Annotated` and `| None`."""
    while get_origin(annotation) in (Annotated, Union, types.UnionType):
        annotation = get_args(annotation)[0]
    return annotation


def help_text(field: FieldInfo) -> str:
    return " ".join((field.description or "").split())


def default_text(field: FieldInfo) -> str:
    """A field's default as a user would type it, or "" if it is unset."""
    default = field.default
    if field.is_required() or default is None:
        return ""
    if isinstance(default, bool):
        return "on" if default else "off"
    return ", ".join(map(str, default)) if isinstance(default, list) else str(default)


def _option(name: str, field: FieldInfo) -> click.Option:
    """Values stay text, and unset ones None: the recipe converts and checks them, and knows the defaults."""
    kind = plain_type(field.annotation)
    text = help_text(field)
    if (default := default_text(field)) not in ("", "off"):
        text += f"  [default: {default}]"
    if kind is bool:
        return click.Option([f"{flag(name)}/--no-{flag(name)[2:]}"], default=None, help=text)
    metavar = f"[{'|'.join(map(str, get_args(kind)))}]" if get_origin(kind) is Literal else _METAVARS.get(kind)
    return click.Option([flag(name)], multiple=get_origin(kind) is list, metavar=metavar, help=text)


class RecipeCommand(click.Command):
    """A command that takes sources and groups of options, and lists the options group by group."""

    def __init__(self, *arguments: Any, groups: tuple[type[Options], ...] = GROUPS, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        recipe_help = "A TOML or YAML file of these options. The command line overrides them, but not its sources."
        self.params += [
            click.Argument(["sources"], nargs=-1, metavar="SOURCE..."),
            click.Option(["--recipe"], type=click.Path(path_type=Path), metavar="FILE", help=recipe_help),
        ]
        self._headings: dict[str, str] = {}
        for group in groups:
            for name, field in group.model_fields.items():
                if name != "sources":
                    self.params.append(_option(name, field))
                    self._headings[name] = group.__doc__ or ""

    def format_options(self, context: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(context):
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(context)):
                sections.setdefault(self._headings.get(parameter.name or "", "Options"), []).append(record)
        for heading, records in sections.items():
            with formatter.section(heading):
                formatter.write_dl(records, col_max=26)


def given_values(options: dict[str, Any]) -> dict[str, Any]:
    """What the user set: the recipe file's values, overridden by the command line's."""
    given = {name: value for name, value in options.items() if value not in (None, ())}
    path = given.pop("recipe", None)
    written = read_recipe_file(path) if path else {}
    if "sources" not in given:
        return written | given
    if written.get("sources"):
        raise TokenmillError(
            f"{path} has its own sources, and {without_credentials(given['sources'][0])} would replace them all. "
            "Add it to the sources in that file, or leave them out of the file to give them on the command line."
        )
    values = written | given
    if len(values["sources"]) > 1:
        from tokenmill.engine.sources.listing.shell import with_globs_restored

        values = with_globs_restored(values)
    if not values.get("input_format"):
        for source in values["sources"]:  # Otherwise the first message would be that --out is missing.
            check_not_a_recipe(source)
    return values


def recipe_from(options: dict[str, Any]) -> Recipe:
    return make_recipe(given_values(options))
