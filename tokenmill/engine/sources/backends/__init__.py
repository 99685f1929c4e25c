"""Storage backends: where files may be. Each is a module with a `BACKEND`, loaded when a source needs it."""

from functools import cache
from importlib import import_module

from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.recipe.urls import expand, scheme_of, without_credentials
from tokenmill.engine.sources.backends.base import Backend

SCHEMES = {
    "local": (None, "file"),
    "memory": ("memory",),
    "web": ("http", "https"),
    "bucket": ("s3", "s3a", "gs", "gcs"),
    "hub": ("hf",),
}
"""By module. They are declared here so that finding a URL's backend loads no other's client library."""


def backend_at(location: str) -> str:
    scheme = scheme_of(expand(location))
    for name, schemes in SCHEMES.items():
        if scheme in schemes:
            return name
    raise TokenmillError(
        f"{without_credentials(location)}: a URL must start with https://, http://, s3://, gs:// or hf://datasets/."
    )


@cache
def backend_named(name: str) -> Backend:
    return import_module(f"{__name__}.{name}").BACKEND
