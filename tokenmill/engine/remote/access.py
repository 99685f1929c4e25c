"""Opening S3 and Google Cloud Storage, and saying what went wrong there, for input and output alike."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import unquote

from tokenmill.engine.errors import PassingFault, TokenmillError, import_extra
from tokenmill.engine.recipe.urls import scheme_of, split_login
from tokenmill.engine.sources.remote import PASSING_STATUSES, Interrupted, Unreachable

_NO_ANSWER = ("EndpointConnectionError", "ConnectTimeoutError", "ClientConnectorError", "TransportError")


def is_s3(url: str) -> bool:
    return scheme_of(url) in ("s3", "s3a")


def file_system(url: str) -> Any:
    if not is_s3(url):
        # The package's default class adds experimental calls over gRPC, which nothing here needs.
        return import_extra("gcsfs", "gcs").core.GCSFileSystem(cache_timeout=0, use_listings_cache=False)
    key, _, secret = split_login(url)[1].partition(":")
    login = {"key": unquote(key), "secret": unquote(secret)} if key else {}
    return import_extra("s3fs", "s3").S3FileSystem(use_listings_cache=False, **login)


def stamp_of(info: dict[str, Any]) -> str:
    """Changes with an object's content."""
    version = info.get("ETag") or info.get("generation") or info.get("etag")
    return f"{info['size']}-{version}".replace('"', "")


@contextmanager
def explained(url: str, name: str) -> Iterator[None]:
    """No library's message gets out, since it may quote a key. A refused conditional write stays as it is."""
    try:
        yield
    except (TokenmillError, PassingFault, FileExistsError):
        raise
    except FileNotFoundError:
        raise TokenmillError(f"{name}: no such file, folder or bucket. Check the URL.") from None
    except Exception as error:
        kinds = {kind.__name__ for each in (error, error.__cause__) for kind in type(each).__mro__}
        status = getattr(error, "code", None)
        if kinds & {"PermissionError", "NoCredentialsError"} or status in (401, 403) or "Forbidden" in str(error):
            remedy = (
                "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE; for a public bucket, FSSPEC_S3_ANON=1"
                if is_s3(url)
                else "Set GOOGLE_APPLICATION_CREDENTIALS, or run `gcloud auth application-default login`"
            )
            raise TokenmillError(f"{name}: access was refused. {remedy}.") from None
        if kinds & set(_NO_ANSWER):
            raise Unreachable(f"{name}: cannot reach the server.") from None
        if "ParamValidationError" in kinds or (isinstance(status, int) and status not in PASSING_STATUSES):
            raise TokenmillError(f"{name}: the request was refused ({type(error).__name__}). Check the URL.") from None
        raise Interrupted(f"{name}: the request failed ({type(error).__name__}).") from None
