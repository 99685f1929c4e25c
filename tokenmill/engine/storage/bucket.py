"""The few things that tokenmill asks of S3 and Google Cloud Storage, with errors that say what to do."""

import posixpath
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO

from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.core.retries import with_retries
from tokenmill.engine.storage.bucket_access import explained, file_system, is_s3, signature_of, status_of

_TRANSFER_SIZE = 1 << 25
_S3_CONNECTIONS = 10
"""As many as the client has, so that no signed request waits for one."""
_MAX_COMPOSED = 32
"""Google Cloud Storage joins no more objects than this in one request."""


class Bucket:
    """A prefix in a bucket. Names are paths from there."""

    def __init__(self, url: str, secrets: Mapping[str, str] = {}, *, shared: bool = True) -> None:
        """`secrets` stand in for environment variables."""
        self.url, self._secrets = url, secrets
        self._connections = threading.Semaphore(_S3_CONNECTIONS)
        self._root = url.partition("://")[2]
        with self._explained():
            self._store = file_system(url, secrets, shared=shared)

    def with_own_client(self) -> "Bucket":
        """The same prefix, for requests that must not wait behind others."""
        return Bucket(self.url, self._secrets, shared=False)

    def _path(self, name: str) -> str:
        return posixpath.normpath(f"{self._root}/{name}")

    def list(self, folder: str) -> dict[str, str]:
        """The signatures of the objects right inside a folder, by name."""
        with self._explained(), suppress(FileNotFoundError):
            entries = self._store.ls(self._path(folder), detail=True, refresh=True)
            return {
                posixpath.relpath(entry["name"], self._root): signature_of(entry)
                for entry in entries
                if entry["type"] == "file" and not entry["name"].endswith("/")
            }
        return {}

    def signature(self, name: str) -> str | None:
        with self._explained(), suppress(FileNotFoundError):
            entry = self._store.info(self._path(name), refresh=True)
            return signature_of(entry) if entry["type"] == "file" else None
        return None

    def size(self, name: str) -> int | None:
        with self._explained(), suppress(FileNotFoundError):
            return self._store.size(self._path(name))
        return None

    def read(self, name: str) -> bytes | None:
        with self._explained(), suppress(FileNotFoundError):
            return self._store.cat_file(self._path(name))
        return None

    def write(self, name: str, content: bytes, *, new: bool = False) -> None:
        """With `new`, raise FileExistsError instead of replacing an object."""
        with self._explained():
            try:
                self._store.pipe_file(self._path(name), content, mode="create" if new else "overwrite")
            except Exception as error:
                # S3 answers 409 while a rival's write is under way, and s3fs knows only Amazon's form of 412.
                if new and status_of(error) in (409, 412):
                    raise FileExistsError(name) from None
                raise

    def chunks(self, name: str, start: int, size: int) -> Iterator[bytes]:
        for offset in range(start, start + size, _TRANSFER_SIZE):
            with self._explained():
                end = min(offset + _TRANSFER_SIZE, start + size)
                chunk = self._store.cat_file(self._path(name), start=offset, end=end)
            yield chunk

    def upload(self, name: str, path: Path, start: int, size: int) -> None:
        """Store part of a file. The object appears whole or not at all."""
        with path.open("rb") as file:
            file.seek(start)
            if size <= _TRANSFER_SIZE:
                self.write(name, _read_exactly(file, size))
                return
            with self._explained():
                target = self._store.open(self._path(name), "wb", block_size=_TRANSFER_SIZE)
                try:
                    for done in range(0, size, _TRANSFER_SIZE):
                        target.write(_read_exactly(file, min(_TRANSFER_SIZE, size - done)))
                    target.close()
                except BaseException:
                    # Closing it, as the garbage collector would, would store what it has so far.
                    with suppress(Exception):
                        target.discard()
                    target.closed = True
                    raise

    def join(self, name: str, components: Iterable[str]) -> None:
        """Make an object of others, inside the store. Each but the last must have at least 5 MiB."""
        paths = [self._path(component) for component in components]
        with self._explained():
            while not is_s3(self.url) and len(paths) > _MAX_COMPOSED:
                groups = [paths[start : start + _MAX_COMPOSED] for start in range(0, len(paths), _MAX_COMPOSED)]
                paths = [f"{group[0]}+" for group in groups]
                for path, group in zip(paths, groups, strict=True):
                    self._store.merge(path, group)
            if len(paths) == 1:
                self._store.cp_file(paths[0], self._path(name))
            elif is_s3(self.url):
                self._join_on_s3(self._path(name), paths)
            else:
                self._store.merge(self._path(name), paths)

    def _join_on_s3(self, path: str, components: Sequence[str]) -> None:
        """s3fs would sign every copy at once and queue them, and S3 refuses a signature after 15 minutes."""
        bucket, _, key = path.partition("/")
        upload = {"Bucket": bucket, "Key": key}

        def call(operation: str, **arguments: Any) -> Any:
            def attempt() -> Any:
                with self._connections, self._explained():
                    return self._store.call_s3(operation, **upload, **arguments)

            return with_retries(attempt)

        def copy(number: int, component: str) -> dict[str, Any]:
            answer = call("upload_part_copy", CopySource=component, PartNumber=number)
            return {"PartNumber": number, "ETag": answer["CopyPartResult"]["ETag"]}

        upload["UploadId"] = call("create_multipart_upload")["UploadId"]
        try:
            with ThreadPoolExecutor(_S3_CONNECTIONS) as threads:
                parts = list(threads.map(copy, count(1), components))
            call("complete_multipart_upload", MultipartUpload={"Parts": parts})
        except BaseException:
            with suppress(Exception):  # Its parts would be billed until a lifecycle rule removed them.
                self._store.call_s3("abort_multipart_upload", **upload)
            raise

    def remove(self, name: str) -> None:
        with self._explained(), suppress(FileNotFoundError):
            self._store.rm_file(self._path(name))

    def _explained(self) -> AbstractContextManager[None]:
        return explained(self.url, self.url)


def _read_exactly(file: BinaryIO, size: int) -> bytes:
    content = file.read(size)
    if len(content) < size:
        raise TokenmillError(f"{file.name} was cut short while it was uploaded. Run the same command again.")
    return content


class BucketClaims:
    """The claims of a lease on a prefix. A new one is a conditional write.

    They have their own connections, since a renewal that queued behind a commit's copies would come too late.
    """

    def __init__(self, bucket: Bucket, folder: str) -> None:
        self._bucket, self._folder = bucket.with_own_client(), folder

    def read(self) -> dict[str, bytes]:
        claims = {posixpath.basename(name): self._bucket.read(name) for name in self._bucket.list(self._folder)}
        return {name: content for name, content in claims.items() if content is not None}

    def write(self, name: str, content: bytes, *, new: bool) -> None:
        self._bucket.write(f"{self._folder}/{name}", content, new=new)

    def remove(self, name: str) -> None:
        self._bucket.remove(f"{self._folder}/{name}")
