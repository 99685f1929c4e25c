"""File formats. Each is a module, found by `Recipe.format`, with a `FORMAT` that writes and a `READER`."""

from importlib import import_module
from types import ModuleType

from tokenmill.engine.formats.base import Format
from tokenmill.engine.recipe.job import Job


def module_of(name: str) -> ModuleType:
    return import_module(f"{__name__}.{name.replace('-', '_')}")


def format_of(job: Job) -> Format:
    return module_of(job.recipe.format).FORMAT(job)
