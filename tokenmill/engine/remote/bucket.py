"""The few things that tokenmill asks of S3 and Google Cloud Storage, with errors that say what to do."""

import posixpath
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from tokenmill.engine.errors import PassingFault, TokenmillError, import_extra, is_passing

_TRANSFER_SIZE = 1 << 25
_MOST_COMPOSED = 32
"""Google Cloud Storage joins no more objects than this in one request."""


class Bucket:
    """A prefix in a bucket. Names are paths from there."""

    def __init__(self, url: str) -> None:
        self.url = url
        self._scheme, _, self._root = url.partition("://")
        with self._explained():
            if self._scheme == "s3":
                self._store = import_extra("s3fs", "s3").S3FileSystem(use_listings_cache=False)
            else:
                self._store = import_extra("gcsfs", "gcs").GCSFileSystem(cache_timeout=0, use_listings_cache=False)

    def _path(self, name: str) -> str:
        return posixpath.normpath(f"{self._root}/{name}")

    def list(self, folder: str) -> dict[str, str]:
        """The stamps of the objects right inside a folder, by name. A stamp changes with its object's content."""
        with self._explained(), suppress(FileNotFoundError):
            entries = self._store.ls(self._path(folder), detail=True, refresh=True)
            return {
                posixpath.relpath(entry["name"], self._root): _stamp(entry)
                for entry in entries
                if entry["type"] == "file" and not entry["name"].endswith("/")
            }
        return {}

    def stamp(self, name: str) -> str | None:
        with self._explained(), suppress(FileNotFoundError):
            entry = self._store.info(self._path(name), refresh=True)
            return _stamp(entry) if entry["type"] == "file" else None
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
            except FileNotFoundError:
                raise TokenmillError(f"{self.url}: there is no such bucket. Create it first.") from None

    def download(self, name: str, file: BinaryIO) -> None:
        """Raises FileNotFoundError if there is no such object."""
        with self._explained():
            size = self._store.size(self._path(name))
        for start in range(0, size, _TRANSFER_SIZE):
            with self._explained():
                piece = self._store.cat_file(self._path(name), start=start, end=min(start + _TRANSFER_SIZE, size))
            file.write(piece)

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

    def join(self, name: str, pieces: Iterable[str]) -> None:
        """Make an object of others, inside the store. Each but the last must have at least 5 MiB."""
        paths = [self._path(piece) for piece in pieces]
        with self._explained():
            while self._scheme == "gs" and len(paths) > _MOST_COMPOSED:
                groups = [paths[start : start + _MOST_COMPOSED] for start in range(0, len(paths), _MOST_COMPOSED)]
                paths = [f"{group[0]}+" for group in groups]
                for path, group in zip(paths, groups, strict=True):
                    self._store.merge(path, group)
            if len(paths) == 1:
                self._store.cp_file(paths[0], self._path(name))
            else:
                self._store.merge(self._path(name), paths)

    def remove(self, name: str) -> None:
        with self._explained(), suppress(FileNotFoundError):
            self._store.rm_file(self._path(name))

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (TokenmillError, PassingFault, FileNotFoundError, FileExistsError):
            raise
        except Exception as error:
            # Each library has errors of its own, and only their names are known without importing it.
            kinds = " ".join(kind.__name__ for kind in type(error).__mro__)
            cause = " ".join(str(error).split())[:300].rstrip(".") or type(error).__name__
            if isinstance(error, PermissionError) or "Credentials" in kinds or _is_refusal(error):
                raise TokenmillError(
                    f"{self.url}: access was refused ({cause}). Put credentials that may read, write, list and delete "
                    "there in the environment, or name their Secret blocks with --secret."
                ) from None
            if is_passing(error) or any(word in kinds for word in ("Connection", "Timeout", "Client", "Http", "HTTP")):
                raise PassingFault(f"{self.url}: {cause}.") from error
            raise TokenmillError(f"{self.url}: {cause}.") from error


def _is_refusal(error: Exception) -> bool:
    return getattr(error, "code", None) in (401, 403) or str(error).startswith("Forbidden")


def _stamp(entry: dict[str, Any]) -> str:
    return f"{entry['size']}-{entry.get('generation') or entry['ETag'].strip(chr(34))}"


def _read_exactly(file: BinaryIO, size: int) -> bytes:
    content = file.read(size)
    if len(content) < size:
        raise TokenmillError(f"{file.name} was cut short while it was uploaded. Run the same command again.")
    return content


class BucketClaims:
    """The claims of a lease on a prefix. A new one is a conditional write."""

    def __init__(self, bucket: Bucket, folder: str) -> None:
        self._bucket, self._folder = bucket, folder

    def read(self) -> dict[str, bytes]:
        claims = {posixpath.basename(name): self._bucket.read(name) for name in self._bucket.list(self._folder)}
        return {name: content for name, content in claims.items() if content is not None}

    def write(self, name: str, content: bytes, *, new: bool) -> None:
        self._bucket.write(f"{self._folder}/{name}", content, new=new)

    def remove(self, name: str) -> None:
        self._bucket.remove(f"{self._folder}/{name}")
