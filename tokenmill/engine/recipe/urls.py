"""URLs in a recipe: references to environment variables, and credentials that must not be shown."""

import os
import re
from collections.abc import Mapping
from contextvars import ContextVar

from tokenmill.engine.core.errors import TokenmillError

_REFERENCE = re.compile(r"\$\{([A-Za-z_]\w*)\}")
_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+)://")
# Secret keys hold "/", "?" and "@", and people paste them unescaped. Digits after a host are a port.
_LOGIN = re.compile(r"[^/:@?#]*:(?!\d+(?:[/?#]|$))[^@]*@(?:[^/@=]*@)*|(?:[^/@?#]*@)+")
_BUCKET_LOGIN = re.compile(r"[^/:@]*:[^@]*@")
# Any other parameter may be a signature, whatever it is called.
_HARMLESS_PARAMETERS = frozenset(
    ["alt", "dl", "download", "export", "file", "format", "generation", "name", "raw", "ref", "version", "versionid"]
)

build_secrets: ContextVar[Mapping[str, str]] = ContextVar("build_secrets")
"""The variables that --secret sets. They stay out of the environment, which all builds of a process share."""


def scheme_of(location: str) -> str | None:
    match = _SCHEME.match(location)
    return match[1].lower() if match else None


def split_login(url: str) -> tuple[str, str]:
    """A URL without its "user:password@", and that part without the "@"."""
    scheme, separator, rest = url.partition("://")
    pattern = _BUCKET_LOGIN if scheme.lower().startswith("s3") else _LOGIN
    login = None if rest.startswith("[") else pattern.match(rest)
    return (scheme + separator + rest[login.end() :], login[0][:-1]) if login else (url, "")


def without_credentials(location: str) -> str:
    """A location that is safe to show and to store. References to the environment stay, as they hold no secret."""
    scheme = scheme_of(location)
    if scheme is None:
        return location
    url, login = split_login(location)
    if _REFERENCE.fullmatch(login.partition(":")[2] or login):
        url = location
    if scheme not in ("http", "https") and "=" not in url.partition("?")[2]:
        return url  # Here "?" is a wildcard.
    base, _, query = url.partition("#")[0].partition("?")
    kept = "&".join(filter(_is_harmless, query.split("&")))
    return f"{base}?{kept}" if kept else base


def _is_harmless(parameter: str) -> bool:
    name, _, value = parameter.partition("=")
    return name.lower() in _HARMLESS_PARAMETERS or bool(_REFERENCE.fullmatch(value or name))


def expand(location: str) -> str:
    """Fill in each ${NAME} of a URL, or of a location that starts with one."""

    def value(reference: re.Match[str]) -> str:
        if not (found := build_secrets.get({}).get(reference[1]) or os.environ.get(reference[1])):
            raise TokenmillError(
                f"{without_credentials(location)} refers to the environment variable {reference[1]}, which is not "
                "set. Set it wherever the build and its workers run."
            )
        return found

    return _REFERENCE.sub(value, location) if scheme_of(location) or _REFERENCE.match(location) else location
