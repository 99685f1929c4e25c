"""An output folder, here or in a bucket, while one command has it to itself."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace

from tokenmill.engine.core.files import write_atomically
from tokenmill.engine.output import commit, staging
from tokenmill.engine.output.bucket_folder import BucketFolder
from tokenmill.engine.recipe.job import PRIVATE_FOLDER, Folders
from tokenmill.engine.storage.bucket import Bucket, BucketClaims
from tokenmill.engine.storage.destination import Destination, LocalFolder
from tokenmill.engine.storage.lock import Lock, hold_folder
from tokenmill.engine.storage.manifest import MANIFEST, RUN
from tokenmill.engine.storage.previous import RECORD, Previous


@dataclass(frozen=True)
class OutputFolder:
    folders: Folders
    destination: Destination
    lock: Lock
    previous: Previous

    def for_build(self, name: str) -> "OutputFolder":
        """Refuse what is in the way of a build of this name, and give it a place to stage its files."""
        self.previous.check_at_start(name)
        folders = staging.choose(self.folders)
        return replace(self, folders=folders, previous=Previous(folders, self.destination))

    def commit(self, journal: commit.Journal) -> None:
        commit.commit(self.folders, self.destination, self.lock, journal)
        _copy_records(self.folders, self.destination)

    def write_run(self, content: bytes) -> None:
        """For a run that commits nothing."""
        self.lock.confirm()
        self.destination.sync()
        if not self.destination.signature(RUN) or self.previous.is_ours(RUN):
            self.destination.write(RUN, content)


@contextmanager
def open_output(folders: Folders, *, wait: bool = False, secrets: Mapping[str, str] = {}) -> Iterator[OutputFolder]:
    """Lock the folder, and finish a commit that was cut short, by any machine."""
    with hold_folder(folders, wait=wait) as lock:
        folders = staging.current(folders)
        destination: Destination = LocalFolder(folders)
        if folders.remote_out:
            bucket = Bucket(folders.remote_out, secrets)
            lock.add_lease(BucketClaims(bucket, f"{PRIVATE_FOLDER}/claims"), bucket.url, wait=wait)
            destination = BucketFolder(bucket)
        commit.finish_interrupted(folders, destination, lock)
        _copy_records(folders, destination)
        yield OutputFolder(folders, destination, lock, Previous(folders, destination))


def _copy_records(folders: Folders, destination: Destination) -> None:
    """A bucket's working folder holds its manifest and record too, so that all code reads them in one way."""
    for name in (RECORD, MANIFEST) if folders.remote_out else ():
        if destination.signature(name):
            write_atomically(folders.manifest_dir / name, b"".join(destination.read(name)))
        else:
            (folders.manifest_dir / name).unlink(missing_ok=True)
