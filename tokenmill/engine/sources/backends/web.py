"""One file at an http:// or https:// URL."""

import base64
import re
import secrets
import ssl
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from http.client import HTTPException, InvalidURL
from posixpath import basename
from typing import Any
from urllib.error import HTTPError, URLError
from urllib.parse import quote, unquote, urlsplit
from urllib.request import HTTPRedirectHandler, Request, build_opener

from tokenmill import __version__
from tokenmill.engine.core.errors import Blocked, TokenmillError
from tokenmill.engine.core.retries import TRANSIENT_STATUSES, Interrupted, Unreachable, retry_after
from tokenmill.engine.recipe.urls import split_login
from tokenmill.engine.sources.backends.base import Found, FoundFile
from tokenmill.engine.sources.backends.remote import (
    RemoteBackend,
    resource_key,
)
from tokenmill.engine.sources.model import File
from tokenmill.engine.sources.readers.compression import SUFFIXES
from tokenmill.engine.sources.readers.streams import BLOCK_SIZE
from tokenmill.engine.sources.remote_file import changed
from tokenmill.engine.sources.settings import Address, ListSettings

_TIMEOUT, _FIRST_TIMEOUT = 60, 15
_SELF_CHECKING = (*SUFFIXES, ".parquet", ".arrow")
_UNMARKED = "unmarked"
_REMEDIES = {
    401: "Give credentials in the URL, as in https://user:${PASSWORD}@host/path",
    403: "Check the credentials, or whether a signed URL has expired",
}


class _Redirects(HTTPRedirectHandler):
    """Credentials follow a redirect only within their own server."""

    def redirect_request(self, request: Request, *arguments: Any) -> Request | None:
        new = super().redirect_request(request, *arguments)
        if new is None or new.type not in ("https", request.type):
            return None
        if (new.type, new.host) != (request.type, request.host):
            new.remove_header("Authorization")
        return new


@contextmanager
def _get(address: Address, span: str | None, timeout: float = _TIMEOUT) -> Iterator[Any]:
    """No library's message gets out, since it may quote the URL."""
    url, login = split_login(address.url)
    headers = {"User-Agent": f"tokenmill/{__version__}", "Accept-Encoding": "identity"}
    if span:
        headers["Range"] = f"bytes={span}"
    if login:
        user, _, password = login.partition(":")
        headers["Authorization"] = "Basic " + base64.b64encode(unquote(f"{user}:{password}").encode()).decode()
    try:
        request = Request(quote(url, safe="%/:=&?~#+!$,;'@()*[]"), headers=headers)
        with build_opener(_Redirects).open(request, timeout=timeout) as response:
            yield response
    except HTTPError as error:
        error.close()
        answer = f"{address.name}: the server answered {error.code}."
        if error.code in TRANSIENT_STATUSES:
            raise Interrupted(answer, retry_after(error.code, error.headers)) from None
        if error.code == 402:
            raise Blocked(f"{answer} The download allowance is spent. Run again when it is renewed.") from None
        if error.code == 416:
            raise TokenmillError(f"{address.name} is empty, or has become shorter. Check the file.") from None
        raise TokenmillError(f"{answer} {_REMEDIES.get(error.code, 'Check the URL')}.") from None
    except URLError as error:
        if isinstance(error.reason, ssl.SSLCertVerificationError):
            raise TokenmillError(
                f"{address.name}: the server's certificate is not trusted ({error.reason.verify_message}). "
                "For a private authority, set SSL_CERT_FILE."
            ) from None
        cause = getattr(error.reason, "strerror", None) or "no answer"
        raise Unreachable(f"{address.name}: cannot reach the server ({cause}).") from None
    except (InvalidURL, ValueError):
        raise TokenmillError(f"{address.name} is not a valid URL. Check it.") from None
    except (HTTPException, OSError) as error:
        raise Interrupted(f"{address.name}: the connection broke ({type(error).__name__}).") from None


def _size(response: Any) -> int:
    total = response.headers.get("Content-Range", "").rpartition("/")[2]
    length = total if response.status == 206 else response.headers.get("Content-Length", "")
    return int(length) if length.isdigit() else 0


def _version(response: Any) -> str | None:
    mark = response.headers.get("ETag") or response.headers.get("Last-Modified")
    return mark and f"{_size(response)}-{mark}"


class WebBackend(RemoteBackend):
    def ask(self, settings: ListSettings, address: Address) -> Found:
        # A signed URL is good for GET alone, so this asks for one byte instead of using HEAD.
        with _get(address, "0-0", _FIRST_TIMEOUT) as response:
            name = unquote(basename(urlsplit(split_login(address.url)[0]).path))
            if response.headers.get_content_type() == "text/html" and not name.lower().endswith((".html", ".htm")):
                raise TokenmillError(f"{address.name} gives a web page, perhaps to log in. Use the file's direct link.")
            size, checked = _size(response), address.sha256 or name.lower().endswith(_SELF_CHECKING)
            if not size and not checked and not response.chunked and response.status == 200 and response.length is None:
                raise TokenmillError(
                    f"{address.name}: the server does not say how long the file is, so a partial one would go "
                    "unnoticed. Give the source's sha256 in a recipe, or download the file yourself."
                )
            # Nothing shows whether an unmarked file has changed, so each build fetches it.
            version = _version(response) or f"{_UNMARKED}-{address.sha256 or secrets.token_hex(8)}"
        file = File(
            name=address.name,
            path=resource_key(address),
            size=size,
            signature=f"{resource_key(address)} {version}",
            backend=address.backend,
            checksum=address.checksum,
            origin=address.origin,
        )
        return Found([FoundFile(name, file)])

    def chunks(self, address: Address, file: File, start: int) -> Generator[bytes, None, None]:
        with _get(address, f"{start}-" if start else None) as response:
            version, listed = _version(response), file.signature.partition(" ")[2]
            # A server may give a length for a range, and none for the whole.
            same_mark = listed.startswith(_UNMARKED) or (version or "").partition("-")[2] == listed.partition("-")[2]
            if not same_mark or _size(response) not in (0, file.size or _size(response)):
                raise changed(file)
            sent_from = re.match(r"bytes (\d+)", response.headers.get("Content-Range", ""))
            surplus = start - (int(sent_from[1]) if sent_from else 0)  # Some servers ignore a range.
            if surplus < 0:
                raise TokenmillError(f"{file.name}: the server sent another part than was asked for.")
            while chunk := response.read1(BLOCK_SIZE):
                if surplus < len(chunk):
                    yield chunk[surplus:]
                surplus = max(0, surplus - len(chunk))
            if response.length:
                raise Interrupted(f"{file.name}: the server hung up early.")


BACKEND = WebBackend()
