"""An output folder in a bucket.

A bucket cannot rename, so workers upload the staged files in components, and the commit joins those inside the store.
"""

import posixpath
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path

from msgspec import Struct

from tokenmill.engine.core.files import key_of, signature
from tokenmill.engine.core.retries import with_retries
from tokenmill.engine.core.step import StepResult, step
from tokenmill.engine.output.commit import Journal
from tokenmill.engine.output.staging import staged_path
from tokenmill.engine.recipe.job import PRIVATE_FOLDER, Folders
from tokenmill.engine.storage.bucket import Bucket
from tokenmill.engine.storage.destination import StagedFile

UPLOADS = f"{PRIVATE_FOLDER}/staging"
COMPONENT_SIZE = 1 << 28
_MAX_COMPONENTS = 10_000
"""Of one object in S3."""
_REQUESTS_AT_ONCE = 16


class Component(Struct):
    path: str
    """Of the file that it is part of."""
    start: int
    size: int
    name: str
    """In the bucket. Equal content has an equal name, so an upload that was cut short goes on where it stopped."""


class Uploaded(StepResult):
    signature: str | None


def cut_into_components(folders: Folders, journal: Journal) -> Iterator[Component]:
    for path in journal.moves:
        staged = staged_path(folders, path)
        size, content = staged.stat().st_size, journal.built.files[path].content or signature(staged)
        step = max(COMPONENT_SIZE, -(-size // _MAX_COMPONENTS))
        for start in range(0, max(size, 1), step):
            yield Component(path, start, min(step, size - start), f"{UPLOADS}/{key_of(path, content, start, step)}")


@step("merge", scope="build")
def upload_component(component: Component, *, folders: Folders) -> Uploaded:
    bucket = Bucket(folders.remote_out)
    bucket.upload(component.name, staged_path(folders, component.path), component.start, component.size)
    return Uploaded(signature=bucket.signature(component.name), size=component.size)


class BucketFolder:
    """A `Destination`. The commit is no task, so requests are retried here."""

    def __init__(self, bucket: Bucket) -> None:
        self._bucket = bucket
        self._list = cache(lambda folder: with_retries(partial(bucket.list, folder)))

    def signature(self, path: str) -> str | None:
        return self._list(posixpath.dirname(path)).get(path)

    def size(self, path: str) -> int | None:
        return with_retries(partial(self._bucket.size, path))

    def read(self, path: str, start: int = 0, size: int | None = None) -> Iterator[bytes]:
        return self._bucket.chunks(path, start, (self.size(path) or 0) - start if size is None else size)

    def write(self, path: str, content: bytes) -> None:
        with_retries(partial(self._bucket.write, path, content))
        self.sync()

    def remove(self, path: str) -> None:
        with_retries(partial(self._bucket.remove, path))

    def move(self, path: str, new_path: str) -> None:
        with_retries(partial(self._bucket.join, new_path, [path]))
        self.remove(path)

    def is_published(self, path: str, staged: StagedFile) -> bool:
        return False  # The components outlive the journal.

    def publish(self, path: str, source: Path, staged: StagedFile) -> bool:
        if intact := all(
            signature and self.signature(name) == signature for name, signature in staged.components.items()
        ):
            with_retries(partial(self._bucket.join, path, list(staged.components)))
        return intact

    def sync(self, paths: Iterable[str] = ()) -> None:
        self._list.cache_clear()

    def remove_uploads(self) -> None:
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as threads:
            list(threads.map(self.remove, self._list(UPLOADS)))
