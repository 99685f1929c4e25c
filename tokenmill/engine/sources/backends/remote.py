"""What remote backends share. A partial download is resumed and never used, and a whole one needs no network."""

import hashlib
import re
import socket
from collections.abc import Callable, Generator, Hashable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import cast
from urllib.parse import urlsplit

from msgspec import structs

from tokenmill.engine.core.disk import read_checked
from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.core.files import checksum_range, key_of, new_checksum, read_range
from tokenmill.engine.core.retries import Interrupted, Unreachable, with_retries
from tokenmill.engine.recipe.urls import split_login
from tokenmill.engine.sources.backends import backend_named
from tokenmill.engine.sources.backends.base import Backend, Found
from tokenmill.engine.sources.model import File
from tokenmill.engine.sources.remote_file import RemoteFile
from tokenmill.engine.sources.settings import Address, DownloadSettings, ListSettings
from tokenmill.engine.storage import notes
from tokenmill.engine.storage.cache import discard

_SIGNATURE = re.compile(r"(?i)(?:^|&)(?:x-amz-|x-goog-)?(?:signature|sig)=")
_PART_OF_SIGNATURE = re.compile(
    r"(?i)x-(amz|goog)-.*|sig|signature|expires|policy|key-pair-id|\w+access\w*id|s[et]|sk..?"
)
_CHECKPOINT_SIZE = 64 << 20
_FIRST_BLOCK, _LARGEST_BLOCK = 1 << 20, 32 << 20


class RemoteBackend(Backend):
    """A subclass needs `ask` and `chunks`. It overrides the rest if it keeps copies outside the build's cache."""

    is_remote = checks_sha256 = True

    def ask(self, settings: ListSettings, address: Address) -> Found:
        """One try at listing what the server has."""
        raise NotImplementedError

    def chunks(self, address: Address, file: File, start: int) -> Generator[bytes, None, None]:
        """One try at reading from an offset to the end. Raises StaleStateError if the file is not as it was listed."""
        raise NotImplementedError

    def identity(self, file: File) -> Hashable:
        """The same for every URL that leads to one of its files."""
        return file.path

    def folder(self, settings: DownloadSettings) -> Path:
        """Where it keeps its copies."""
        return settings.folders.cache / "downloads"

    def listing_path(self, settings: ListSettings, address: Address) -> Path:
        return self.folder(settings) / f"{resource_key(address)}.listing"

    def saved_listing(self, settings: ListSettings, address: Address) -> Found | None:
        return read_checked(self.listing_path(settings, address), Found)

    def copy_path(self, settings: DownloadSettings, file: File) -> Path | None:
        """Where the file's content is stored once it is fetched, if that is known."""
        return self.folder(settings) / key_of(file.backend, file.path, file.signature, file.checksum) / "copy"

    def local_copy(self, settings: DownloadSettings, file: File) -> Path | None:
        return path if (path := self.copy_path(settings, file)) and path.exists() else None

    def find(self, settings: ListSettings, address: Address) -> Found:
        """What the server lists, or if it cannot be reached, what it listed when files were last fetched from it."""
        saved = self.saved_listing(settings, address)

        def ask() -> Found:
            try:
                return self.ask(settings, address)
            except Unreachable:
                if not saved or not any(self.local_copy(settings, entry.file) for entry in saved.entries):
                    raise
                note = f"{address.name} could not be reached, so its files were used as they were last downloaded."
                return structs.replace(saved, notes=[*saved.notes, note], offline=True)

        try:
            found = with_retries(ask)
        except Unreachable as error:
            raise TokenmillError(
                f"{error} Check the address, or for a build without a network, first run `tokenmill download` with "
                "the same arguments where there is one."
            ) from None
        if not found.offline and found != saved:
            with suppress(OSError):  # A Hugging Face cache may be shared and read-only.
                notes.remember(self.listing_path(settings, address), found)
        for entry in found.entries:
            entry.file = structs.replace(entry.file, origin=address.origin)
            if found.offline and not self.local_copy(settings, entry.file):
                entry.problem = "cannot be reached, and was not downloaded. Run `tokenmill download` with a network"
        return found

    def fetch(self, settings: DownloadSettings, file: File) -> Path:
        """The path of an intact copy, which is downloaded if there is none."""
        path = cast(Path, self.copy_path(settings, file))
        receipt = path.with_suffix(".checksum")

        def is_whole() -> bool:
            return path.exists() and read_checked(receipt, str) == checksum_range(path)

        if is_whole():
            return path
        draft = draft_path(settings, file, path)
        checksum = transfer(settings, file, draft)
        if not matches_checksum(draft, file):
            discard(draft)
            raise TokenmillError(
                f"{file.name} does not have the sha256 that the recipe gives. Check the URL and the sum."
            )
        if is_whole():  # Another source was quicker, and its copy may be in use.
            discard(draft)
        else:
            notes.remember(receipt, checksum)
            draft.replace(path)
        return path


def backend_of(file: File) -> RemoteBackend:
    return cast(RemoteBackend, backend_named(file.backend))


def resource_key(address: Address) -> str:
    """A hash that tells URLs apart, but is the same for a URL that is signed again."""
    url = urlsplit(split_login(address.url)[0])
    query = url.query.split("&")
    if _SIGNATURE.search(url.query):
        query = [part for part in query if not _PART_OF_SIGNATURE.fullmatch(part.partition("=")[0])]
    return key_of(url.netloc, url.path, query)


def open_remote(settings: DownloadSettings, file: File) -> RemoteFile:
    return RemoteFile(file, partial(backend_of(file).chunks, settings.addresses[file.origin[1]], file))


def ranged(file: File, start: int, fetch: Callable[[int, int], bytes]) -> Generator[bytes, None, None]:
    """Blocks that grow, so that a little is cheap to read and a lot is quick."""
    size = _FIRST_BLOCK
    while start < file.size and (block := fetch(start, min(start + size, file.size))):
        yield block
        start, size = start + len(block), min(2 * size, _LARGEST_BLOCK)


def matches_checksum(path: Path, file: File) -> bool:
    if not file.checksum:
        return True
    kind, _, expected = file.checksum.partition(":")
    digest = hashlib.sha256() if kind == "sha256" else hashlib.sha1(b"blob %d\0" % file.size, usedforsecurity=False)
    for piece in read_range(path):
        digest.update(piece)
    return digest.hexdigest() == expected


def draft_path(settings: DownloadSettings, file: File, path: Path) -> Path:
    # Sources may share a file, and builds a cache, but only one build at a time has an output folder.
    owner = key_of(settings.folders.manifest_dir, socket.gethostname(), file.origin)
    return path.with_suffix(f".{owner[:16]}.partial")


def transfer(settings: DownloadSettings, file: File, draft: Path) -> str:
    """Complete a partial file, trusting as much of it as its last checkpoint vouches for. Returns its checksum."""
    checkpoint, digest = draft.with_suffix(".checkpoint"), new_checksum()
    draft.parent.mkdir(parents=True, exist_ok=True)
    draft.touch()
    size, expected = read_checked(checkpoint, tuple[int, str]) or (0, "")
    for piece in read_range(draft, 0, size):
        digest.update(piece)
    if digest.hexdigest() != expected:
        size, digest = 0, new_checksum()
    with draft.open("r+b") as copy, open_remote(settings, file) as remote:

        def save() -> None:
            copy.flush()
            notes.remember(checkpoint, (copy.tell(), digest.hexdigest()))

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
                discard(draft)
            raise
    discard(checkpoint)
    return digest.hexdigest()
