"""File formats. Each is a module with a `FORMAT`, found by `Recipe.format`."""

from importlib import import_module

from tokenmill.engine.formats.base import Format
from tokenmill.engine.job import Job


def format_of(job: Job) -> Format:
    return import_module(f"{__name__}.{job.recipe.format.replace('-', '_')}").FORMAT(job)
