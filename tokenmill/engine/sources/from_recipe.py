"""From a recipe to one source's settings."""

from tokenmill.engine.recipe import Recipe
from tokenmill.engine.recipe.inputs import InMemory
from tokenmill.engine.recipe.job import Job
from tokenmill.engine.recipe.urls import without_credentials
from tokenmill.engine.sources.backends import backend_at, backend_named
from tokenmill.engine.sources.settings import DEFAULT_FIELDS, Address, DownloadSettings, ListSettings, ReadSettings

_PER_SOURCE = ("field", "target", "input_format", "text_unit", "config", "revision", "split")


def addresses_of(recipe: Recipe, number: int) -> tuple[Address, ...]:
    source = recipe.sources[number]
    sides = [(source.path, source.sha256), (recipe.option(source, "target"), None)]
    return tuple(
        Address(without_credentials(location), backend_at(location), (number, side), location, sha256)
        for side, (location, sha256) in enumerate(sides)
        if location
    )


def download_settings(job: Job, number: int) -> DownloadSettings:
    return DownloadSettings.of(job, addresses=addresses_of(job.recipe, number))


def list_settings(job: Job, number: int) -> ListSettings:
    recipe, source = job.recipe, job.recipe.sources[number]
    options = {name: recipe.option(source, name) for name in _PER_SOURCE}
    return ListSettings.of(
        job,
        addresses=addresses_of(recipe, number),
        reading=read_settings(recipe, number),
        memory=InMemory(source.data),
        **{name: tuple(value) if isinstance(value, list) else value for name, value in options.items()},
    )


def read_settings(recipe: Recipe, number: int, published_unit: str = "") -> ReadSettings:
    source = recipe.sources[number]
    target, unit = recipe.option(source, "target"), recipe.option(source, "text_unit")
    fields, names = tuple(recipe.option(source, "field")), recipe.option(source, "column_names")
    backend = backend_named(backend_at(source.path))
    usual_unit = "line" if recipe.packing_spec.by_line else backend.text_unit
    return ReadSettings(
        fields=() if recipe.chat else (*fields, *([target] if target else [])),
        chat_field=fields[0] if recipe.chat and fields != DEFAULT_FIELDS else None,
        paired=bool(target),
        sentence_lists=recipe.sentence_lists,
        text_unit=unit or ("line" if target else published_unit or usual_unit),
        declared=bool(target or unit or recipe.option(source, "input_format")),
        encoding=backend.encoding or recipe.option(source, "encoding"),
        quoting=recipe.option(source, "quoting"),
        column_names=tuple(names) if names else None,
    )
