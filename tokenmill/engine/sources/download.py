"""Downloads. A partial one is resumed and never used, and a whole one serves builds that have no network."""

import hashlib
import os
import socket
from contextlib import suppress
from pathlib import Path

from msgspec import structs

from tokenmill.engine.core.disk import read_checked
from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.core.files import checksum_range, key_of, new_checksum, read_range, signature
from tokenmill.engine.core.retries import Interrupted, Unreachable, with_retries
from tokenmill.engine.core.step import StepResult, step
from tokenmill.engine.recipe.job import Job
from tokenmill.engine.sources.backends import Address, Found, remote_place
from tokenmill.engine.sources.model import File, Shard
from tokenmill.engine.sources.remote_file import RemoteFile
from tokenmill.engine.storage import notes as memo
from tokenmill.engine.storage.cache import discard

_CHECKPOINT_SIZE = 64 << 20


class Fetched(StepResult):
    copies: list[tuple[str, str, int]]
    """The path, signature and size of each remote file's copy. Paths start at the cache, which may be moved."""


def saved_listing(job: Job, address: Address) -> Path:
    if address.place == "hub":
        from tokenmill.engine.sources.backends import hub

        return hub.saved_listing(job, address)
    from tokenmill.engine.sources.backends import web

    return job.folders.cache / "downloads" / f"{web.resource(address)}.listing"


def find_remote(job: Job, address: Address) -> Found:
    """What the server lists, or if it cannot be reached, what it listed when files were last fetched from it."""
    path = saved_listing(job, address)
    if address.place == "hub":
        from tokenmill.engine.sources.backends import hub

        saved = hub.read_listing(path)
    else:
        saved = read_checked(path, Found)

    def ask() -> Found:
        try:
            return remote_place(address.place).find(job, address)
        except Unreachable:
            if not saved or not any(copy_of(job, entry.file) for entry in saved.entries):
                raise
            note = f"{address.name} could not be reached, so its files were used as they were last downloaded."
            return structs.replace(saved, notes=[*saved.notes, note], offline=True)

    try:
        found = with_retries(ask)
    except Unreachable as error:
        raise TokenmillError(
            f"{error} Check the address, or for a build without a network, first run `tokenmill download` with the "
            "same arguments where there is one."
        ) from None
    if not found.offline and found != saved:
        with suppress(OSError):  # A Hugging Face cache may be shared and read-only.
            memo.remember(path, found)
    for entry in found.entries:
        entry.file = structs.replace(entry.file, origin=address.origin)
        if found.offline and not copy_of(job, entry.file):
            entry.problem = "cannot be reached, and was not downloaded. Run `tokenmill download` with a network"
    return found


def remote_files(uncut: Shard) -> list[File]:
    return [file for sides in uncut.files for file in sides if file.place != "local"]


@step("download", lane="io")
def fetch(job: Job, uncut: Shard) -> Fetched:
    """Download those of a shard's files that are remote."""
    files = remote_files(uncut)
    before = [(path := copy_of(job, file)) and signature(path) for file in files]
    paths = [(_from_hub if file.place == "hub" else _download)(job, file) for file in files]
    copies = [(os.path.relpath(path, job.folders.cache), signature(path) or "", path.stat().st_size) for path in paths]
    return Fetched(
        copies=copies,
        signatures=job.folders.signatures(*paths),
        reused=before == [copy[1] for copy in copies],
        size=sum(copy[2] for copy in copies),
    )


def with_copies(job: Job, uncut: Shard, fetched: Fetched) -> Shard:
    copies = iter(fetched.copies)

    def local(file: File) -> File:
        if file.place == "local":
            return file
        path, stamped, size = next(copies)
        return structs.replace(
            file, place="local", path=os.path.normpath(job.folders.cache / path), signature=stamped, size=size
        )

    return structs.replace(uncut, files=[tuple(map(local, sides)) for sides in uncut.files])


def download_folders(job: Job, uncut: Shard) -> list[Path]:
    """Where the cache keeps a shard's downloads, finished or not."""
    return [_path_for(job, file).parent for file in remote_files(uncut) if file.place != "hub"]


def _path_for(job: Job, file: File) -> Path:
    return job.folders.cache / "downloads" / key_of(file.place, file.path, file.signature, file.checksum) / "copy"


def copy_of(job: Job, file: File) -> Path | None:
    if file.place == "hub":
        from tokenmill.engine.sources.backends import hub

        return hub.cached(job, file)
    return path if (path := _path_for(job, file)).exists() else None


def _matches(path: Path, file: File) -> bool:
    if not file.checksum:
        return True
    kind, _, expected = file.checksum.partition(":")
    digest = hashlib.sha256() if kind == "sha256" else hashlib.sha1(b"blob %d\0" % file.size, usedforsecurity=False)
    for piece in read_range(path):
        digest.update(piece)
    return digest.hexdigest() == expected


def _from_hub(job: Job, file: File) -> Path:
    from tokenmill.engine.sources.backends import hub

    if (path := hub.cached(job, file)) and _matches(path, file):
        return path
    again = path is not None
    if not (blob := hub.blob_path(job, file)):
        return with_retries(lambda: hub.download(job, file, again=again))
    partial = _partial_of(job, file, blob)
    if not partial.exists():
        with suppress(Interrupted):
            if _matches(path := hub.download(job, file, again=again), file):
                return path
    # Plain requests go on from the last byte, and need none of Xet's servers.
    _transfer(job, file, partial)
    if _matches(partial, file):
        partial.replace(blob)
        if (path := hub.cached(job, file)) and path != blob.resolve():
            discard(path)  # A damaged copy, in a cache without symbolic links.
        path = with_retries(lambda: hub.download(job, file, again=False))  # This finds the blob, and links to it.
        if path == blob.resolve() or _matches(path, file):
            return path
    discard(partial)
    raise Interrupted(f"{file.name} does not match the Hub's checksum.")


def _partial_of(job: Job, file: File, path: Path) -> Path:
    # Sources may share a file, and builds a cache, but only one build at a time has an output folder.
    return path.with_suffix(f".{key_of(job.folders.manifest_dir, socket.gethostname(), file.origin)[:16]}.partial")


def _download(job: Job, file: File) -> Path:
    path = _path_for(job, file)
    receipt = path.with_suffix(".checksum")

    def is_whole() -> bool:
        return path.exists() and read_checked(receipt, str) == checksum_range(path)

    if is_whole():
        return path
    partial = _partial_of(job, file, path)
    checksum = _transfer(job, file, partial)
    if not _matches(partial, file):
        discard(partial)
        raise TokenmillError(f"{file.name} does not have the sha256 that the recipe gives. Check the URL and the sum.")
    if is_whole():  # Another source was quicker, and its copy may be in use.
        discard(partial)
    else:
        memo.remember(receipt, checksum)
        partial.replace(path)
    return path


def _transfer(job: Job, file: File, partial: Path) -> str:
    """Complete a partial file, trusting as much of it as its last checkpoint vouches for. Returns its checksum."""
    checkpoint, digest = partial.with_suffix(".checkpoint"), new_checksum()
    partial.parent.mkdir(parents=True, exist_ok=True)
    partial.touch()
    size, expected = read_checked(checkpoint, tuple[int, str]) or (0, "")
    for piece in read_range(partial, 0, size):
        digest.update(piece)
    if digest.hexdigest() != expected:
        size, digest = 0, new_checksum()
    with partial.open("r+b") as copy, RemoteFile(job, file) as remote:

        def save() -> None:
            copy.flush()
            memo.remember(checkpoint, (copy.tell(), digest.hexdigest()))

        copy.truncate(copy.seek(remote.seek(size)))
        try:
            while chunk := remote.read_some():
                copy.write(chunk)
                digest.update(chunk)
                if copy.tell() >= size + _CHECKPOINT_SIZE:
                    size = copy.tell()
                    save()
        except (Interrupted, TokenmillError):
            if copy.tell():
                save()
            else:
                discard(partial)
            raise
    discard(checkpoint)
    return digest.hexdigest()
