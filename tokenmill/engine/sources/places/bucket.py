"""Files, folders and globs at s3:// and gs://, through fsspec."""

from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any
from urllib.parse import unquote

from tokenmill.engine.errors import TokenmillError, import_extra
from tokenmill.engine.job import Job
from tokenmill.engine.recipe.urls import scheme_of, split_login
from tokenmill.engine.sources.model import File
from tokenmill.engine.sources.patterns import covers, split_glob
from tokenmill.engine.sources.places import Address, Entry, Found
from tokenmill.engine.sources.remote import PASSING_STATUSES, Interrupted, Unreachable, changed

_FIRST_BLOCK, _LARGEST_BLOCK = 1 << 20, 32 << 20
_NO_ANSWER = ("EndpointConnectionError", "ConnectTimeoutError", "ClientConnectorError", "TransportError")


def _is_s3(address: Address) -> bool:
    return scheme_of(address.url) in ("s3", "s3a")


def _file_system(address: Address) -> Any:
    if not _is_s3(address):
        # The package's default class adds experimental calls over gRPC, which reading does not need.
        return import_extra("gcsfs", "gcs").core.GCSFileSystem(use_listings_cache=False)
    key, _, secret = split_login(address.url)[1].partition(":")
    login = {"key": unquote(key), "secret": unquote(secret)} if key else {}
    return import_extra("s3fs", "s3").S3FileSystem(use_listings_cache=False, **login)


@contextmanager
def _explained(address: Address, name: str) -> Iterator[None]:
    """No library's message gets out, since it may quote a key."""
    try:
        yield
    except (TokenmillError, Interrupted):
        raise
    except FileNotFoundError:
        raise TokenmillError(f"{name}: no such file, folder or bucket. Check the URL.") from None
    except Exception as error:
        kinds = {kind.__name__ for each in (error, error.__cause__) for kind in type(each).__mro__}
        status = getattr(error, "code", None)
        if kinds & {"PermissionError", "NoCredentialsError"} or status in (401, 403) or "Forbidden" in str(error):
            remedy = (
                "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE; for a public bucket, FSSPEC_S3_ANON=1"
                if _is_s3(address)
                else "Set GOOGLE_APPLICATION_CREDENTIALS, or run `gcloud auth application-default login`"
            )
            raise TokenmillError(f"{name}: access was refused. {remedy}.") from None
        if kinds & set(_NO_ANSWER):
            raise Unreachable(f"{name}: cannot reach the server.") from None
        if "ParamValidationError" in kinds or (isinstance(status, int) and status not in PASSING_STATUSES):
            raise TokenmillError(f"{name}: the request was refused ({type(error).__name__}). Check the URL.") from None
        raise Interrupted(f"{name}: the request failed ({type(error).__name__}).") from None


def _stamp(info: dict[str, Any]) -> str:
    return f"{info['size']}-{info.get('ETag') or info.get('generation') or info.get('etag')}"


def _modified(info: dict[str, Any]) -> float:
    moment = info.get("LastModified") or info.get("mtime")
    return moment.timestamp() if isinstance(moment, datetime) else 0


def find(job: Job, address: Address) -> Found:
    system = _file_system(address)
    scheme, _, path = split_login(address.url)[0].partition("://")
    digest = None if address.origin[1] else job.recipe.sources[address.origin[0]].sha256

    def entry(relative: str, info: dict[str, Any], checksum: str | None = None) -> Entry:
        path = info["name"]
        facts = {"size": int(info["size"]), "stamp": _stamp(info), "origin": address.origin, "checksum": checksum}
        return Entry(relative, File(name=f"{scheme}://{path}", path=path, place="bucket", **facts), _modified(info))  # type: ignore[arg-type]

    root, pattern = split_glob(path)
    with _explained(address, address.name):
        if not pattern and (info := system.info(root))["type"] == "file" and not root.endswith("/"):
            return Found([entry(root.rpartition("/")[2], info, digest and f"sha256:{digest.lower()}")])
        prefix = root.rstrip("/") + "/"
        listed = system.find(prefix, detail=True)
    inside = {name.removeprefix(prefix): info for name, info in listed.items() if not name.endswith("/")}
    return Found(
        [entry(name, info) for name, info in inside.items() if covers(tuple(name.split("/")), pattern)], pattern
    )


def ranged(file: File, start: int, fetch: Callable[[int, int], bytes]) -> Generator[bytes, None, None]:
    """Blocks that grow, so that a little is cheap to read and a lot is quick."""
    size = _FIRST_BLOCK
    while start < file.size and (block := fetch(start, min(start + size, file.size))):
        yield block
        start, size = start + len(block), min(2 * size, _LARGEST_BLOCK)


def chunks(address: Address, file: File, start: int) -> Generator[bytes, None, None]:
    system = _file_system(address)

    def fetch(start: int, stop: int) -> bytes:
        with _explained(address, file.name):
            block, info = system.cat_file(file.path, start=start, end=stop), system.info(file.path)
        if _stamp(info) != file.stamp:
            raise changed(file)
        return block

    return ranged(file, start, fetch)
