"""Opening S3 and Google Cloud Storage, and saying what went wrong there, for input and output alike."""

import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from urllib.parse import unquote

from tokenmill.engine.core.errors import Blocked, TokenmillError, TransientError, import_extra
from tokenmill.engine.core.retries import TRANSIENT_STATUSES, Interrupted, Unreachable
from tokenmill.engine.recipe.urls import scheme_of, split_login

_NO_ANSWER = ("EndpointConnectionError", "ConnectTimeoutError", "ClientConnectorError", "TransportError")
_PASSING_S3_CODES = ("RequestTimeout", "IncompleteBody", "BadDigest", "OperationAborted", "ConditionalRequestConflict")
"""These come with a status of 400 or 409."""
# S3 refuses a requester who has not agreed to pay just as it does one without access.
_S3_ACCESS = (
    "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE; for a public bucket, FSSPEC_S3_ANON=1; "
    "for a requester-pays bucket, whose transfers you then pay for, FSSPEC_S3_REQUESTER_PAYS=1"
)
_GCS_ACCESS = "Set GOOGLE_APPLICATION_CREDENTIALS, or run `gcloud auth application-default login`"
_S3_OPTIONS = {
    "AWS_ACCESS_KEY_ID": "key",
    "AWS_SECRET_ACCESS_KEY": "secret",
    "AWS_SESSION_TOKEN": "token",
    "AWS_PROFILE": "profile",
    "AWS_ENDPOINT_URL": "endpoint_url",
    "AWS_ENDPOINT_URL_S3": "endpoint_url",
}
_S3_CLIENT_OPTIONS = {"AWS_REGION": "region_name", "AWS_DEFAULT_REGION": "region_name", "AWS_CA_BUNDLE": "verify"}
"""In both tables, the later of two variables for one option wins."""
_GCS_SCOPE = "https://www.googleapis.com/auth/devstorage.full_control"


def is_s3(url: str) -> bool:
    return scheme_of(url) in ("s3", "s3a")


def file_system(url: str, secrets: Mapping[str, str] = {}, *, shared: bool = True) -> Any:
    """A client that takes `secrets` as if they were set in the environment.

    Shared clients are kept for the life of the process, and their requests queue for the same connections.
    A client with secrets is never shared.
    """
    options = {"use_listings_cache": False, "skip_instance_cache": bool(secrets) or not shared}
    if is_s3(url):
        key, _, secret = split_login(url)[1].partition(":")
        login = {"key": unquote(key), "secret": unquote(secret), "token": None} if key else {}
        return import_extra("s3fs", "s3").S3FileSystem(**_s3_options(secrets) | login | options)
    # The package's default class adds experimental calls over gRPC, which nothing here needs.
    return import_extra("gcsfs", "gcs").core.GCSFileSystem(**_gcs_options(secrets) | options, cache_timeout=0)


def _fsspec_options(secrets: Mapping[str, str], *protocols: str) -> dict[str, Any]:
    """What variables such as FSSPEC_S3_KEY set."""
    from fsspec.config import set_conf_env

    settings: dict[str, dict[str, Any]] = {}
    set_conf_env(settings, secrets)
    return {name: value for protocol in protocols for name, value in settings.get(protocol, {}).items()}


def _s3_options(secrets: Mapping[str, str]) -> dict[str, Any]:
    options: dict[str, Any] = {}
    if any(name.startswith("AWS_") for name in secrets):
        # A key's id may be in the environment, and only its secret part in a block.
        environment = {**os.environ, **secrets}
        options = {option: environment[name] for name, option in _S3_OPTIONS.items() if environment.get(name)}
        if client := {option: secrets[name] for name, option in _S3_CLIENT_OPTIONS.items() if name in secrets}:
            options["client_kwargs"] = client
    return options | _fsspec_options(secrets, "s3", "s3a")


def _gcs_options(secrets: Mapping[str, str]) -> dict[str, Any]:
    options: dict[str, Any] = {}
    if path := secrets.get("GOOGLE_APPLICATION_CREDENTIALS"):
        from google.auth import exceptions, load_credentials_from_file

        try:
            with warnings.catch_warnings(action="ignore"):  # It warns of files from strangers. This is the user's own.
                options["token"] = load_credentials_from_file(path, scopes=[_GCS_SCOPE])[0]
        except (exceptions.DefaultCredentialsError, OSError):
            raise TokenmillError("The secret GOOGLE_APPLICATION_CREDENTIALS must be the path of a key file.") from None
    if host := secrets.get("STORAGE_EMULATOR_HOST"):
        options["endpoint_url"] = host if scheme_of(host) else f"http://{host}"
    return options | _fsspec_options(secrets, "gs", "gcs")


def signature_of(info: dict[str, Any]) -> str:
    """Changes with an object's content."""
    version = info.get("ETag") or info.get("generation") or info.get("etag")
    return f"{info['size']}-{version}".replace('"', "")


def status_of(error: BaseException) -> int | None:
    """The HTTP status behind an error of s3fs or gcsfs."""
    if str(error).startswith("Bad Request:"):
        return 400
    status = _s3_answer(error).get("ResponseMetadata", {}).get("HTTPStatusCode") or getattr(error, "code", None)
    return status if isinstance(status, int) else None


def _s3_answer(error: BaseException) -> dict[str, Any]:
    answer = getattr(error.__cause__ or error, "response", None)
    return answer if isinstance(answer, dict) else {}


@contextmanager
def explained(url: str, name: str) -> Iterator[None]:
    """No library's message gets out, since it may quote a key. A refused conditional write stays as it is."""
    try:
        yield
    except (TokenmillError, TransientError, FileExistsError):
        raise
    except FileNotFoundError:
        raise TokenmillError(f"{name}: no such file, folder or bucket. Check the URL.") from None
    except Exception as error:
        raise _fault(url, name, error) from None


def _fault(url: str, name: str, error: Exception) -> Exception:
    kinds = {kind.__name__ for link in (error, error.__cause__) for kind in type(link).__mro__}
    status, code = status_of(error), _s3_answer(error).get("Error", {}).get("Code")
    reason = code or status or type(error).__name__
    if code == "RequestTimeTooSkewed":  # The next try is signed afresh.
        return Interrupted(f"{name}: the request's time was over 15 minutes off. Check this machine's clock.")
    if not is_s3(url) and "requester pays" in str(error).lower():
        return Blocked(
            f"{name} is in a requester-pays bucket. To pay for it, set FSSPEC_GCS_REQUESTER_PAYS to your project's id."
        )
    if kinds & {"PermissionError", "NoCredentialsError"} or status in (401, 403) or "Forbidden" in str(error):
        return TokenmillError(f"{name}: access was refused. {_S3_ACCESS if is_s3(url) else _GCS_ACCESS}.")
    if kinds & set(_NO_ANSWER):
        return Unreachable(f"{name}: cannot reach the server.")
    is_refusal = status in range(300, 500) and status not in TRANSIENT_STATUSES and code not in _PASSING_S3_CODES
    if is_refusal or "ParamValidationError" in kinds:
        return TokenmillError(f"{name}: the request was refused ({reason}). Check the URL.")
    return Interrupted(f"{name}: the request failed ({reason}).")
