"""Data sets on the Hugging Face Hub: hf://datasets/OWNER/NAME, then optionally @REVISION and a path or glob."""

import errno
import os
import re
import traceback
from collections.abc import Generator, Hashable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import huggingface_hub as hub
from huggingface_hub import constants, errors, utils
from msgspec import structs

from tokenmill.engine.core.errors import Blocked, TokenmillError
from tokenmill.engine.core.files import key_of
from tokenmill.engine.core.retries import Interrupted, Unreachable, with_retries
from tokenmill.engine.recipe.urls import split_login
from tokenmill.engine.sources import readers
from tokenmill.engine.sources.backends import short_names
from tokenmill.engine.sources.backends.base import Found, FoundFile
from tokenmill.engine.sources.backends.remote import (
    RemoteBackend,
    draft_path,
    matches_checksum,
    ranged,
    transfer,
)
from tokenmill.engine.sources.model import File
from tokenmill.engine.sources.patterns import covers, split_glob
from tokenmill.engine.sources.settings import Address, DownloadSettings, ListSettings
from tokenmill.engine.storage.cache import discard
from tokenmill.engine.storage.hub_access import LOG_IN, fault_in, raising_hidden_faults

_URL = re.compile(r"hf://datasets/([^/@]+(?:/[^/@]+)?)(?:@(refs/(?:convert|pr)/[^/]+|[^/]+))?/?(.*)")
_UNITS = {"paragraph": "block", "document": "file"}
"""A card's `sample_by`, where it is not the line."""
_PATHS_PER_REQUEST = 500
_CHECKSUM = re.compile(r"sha256:[0-9a-f]{64}|git:[0-9a-f]{40}")
"""To those without access, a gated data set lists asterisks instead."""


class _Request(NamedTuple):
    id: str
    config: str | None
    revision: str | None
    path: str


def _request(settings: ListSettings, address: Address) -> tuple[_Request, list[str]]:
    url, login = split_login(address.url)
    if login or not (match := _URL.fullmatch(url)):
        raise TokenmillError(f"{address.name}: write hf://datasets/OWNER/NAME, and for a private set, {LOG_IN}.")
    current = short_names.current_name(match[1], settings.config)
    revision = unquote(match[2]) if match[2] else settings.revision
    renamed = f"{match[1]} is now {current.id}" + (f", read with config {current.config}" if current.config else "")
    return _Request(*current, revision, match[3]), [] if current.id == match[1] else [f"{renamed}."]


def _without_masked_checksum(file: File) -> File:
    if _CHECKSUM.fullmatch(file.checksum or ""):
        return file
    return structs.replace(file, checksum=None, signature=file.path + file.text_unit)  # The path names the commit.


@contextmanager
def _explained(id: str) -> Iterator[None]:
    """No message of the client's gets out, since it may quote a signed URL."""
    name = f"hf://datasets/{id}"
    try:
        yield
    except Exception as error:
        # A download that cannot start raises a ValueError if it was forced, and otherwise a LocalEntryNotFoundError.
        is_wrapped = type(error) in (ValueError, errors.LocalEntryNotFoundError)
        cause = error.__cause__ if is_wrapped and error.__cause__ else error
        kinds = {kind.__name__ for kind in type(cause).__mro__}
        if isinstance(cause, errors.GatedRepoError) or "is a gated dataset" in str(cause):
            page = f"{constants.ENDPOINT}/datasets/{id}"
            raise Blocked(f"{name} is gated. Ask for access at {page}, then {LOG_IN}.") from None
        if isinstance(cause, errors.HFValidationError):
            advice = "Write hf://datasets/OWNER/NAME, and give a configuration with --config."
            raise TokenmillError(f"{name} is not a valid name. {advice}") from None
        if isinstance(cause, errors.RevisionNotFoundError):
            raise TokenmillError(f"{name} has no such branch, tag or commit. Check --revision.") from None
        if isinstance(cause, errors.RepositoryNotFoundError):
            advice = short_names.copies_of(id) or f"Check the name, or if it is private, {LOG_IN}."
            raise TokenmillError(f"{name} does not exist on the Hub, or is private. {advice}") from None
        if isinstance(cause, errors.HfHubHTTPError):
            advice = "Check the path, and that your token may read this data set."
            refusal = TokenmillError(f"{name}: the Hub answered {cause.response.status_code}. {advice}")
            raise fault_in(name, cause.response) or refusal from None
        if isinstance(cause, errors.OfflineModeIsEnabled):
            raise Unreachable(f"{name} is not in the cache, and HF_HUB_OFFLINE is set.", final=True) from None
        if kinds & {"ConnectError", "ConnectTimeout", "ProxyError", "LocalEntryNotFoundError"}:
            raise Unreachable(f"{name}: cannot reach the Hub.") from None
        if kinds & {"TransportError", "ConnectionError"} or "Consistency check failed" in str(cause):
            raise Interrupted(f"{name}: the connection broke ({type(cause).__name__}).") from None
        raise


def _unchecked(found: Found) -> list[File]:
    return [entry.file for entry in found.entries if not entry.file.checksum]


def _entry(id: str, commit: str, info: Any, relative: str, split: str | None = None, unit: str = "") -> FoundFile:
    checksum = f"sha256:{info.lfs.sha256}" if info.lfs else f"git:{info.blob_id}"
    file = File(
        name=f"hf://datasets/{id}/{info.path}",
        path=f"{id}@{commit}/{info.path}",
        size=info.size,
        signature=checksum + unit,
        text_unit=unit,
        backend="hub",
        checksum=checksum,
    )
    return FoundFile(relative, _without_masked_checksum(file), split=split)


def _by_path(request: _Request, commit: str) -> Found:
    root, pattern = split_glob(request.path)
    where: dict[str, Any] = {"repo_id": request.id, "repo_type": "dataset", "revision": commit}
    details = {"id": request.id, "commit": commit}
    infos = hub.get_paths_info(paths=[root.rstrip("/")], **where) if root else []
    if root and not infos:
        raise TokenmillError(f"hf://datasets/{request.id} has no {root}. Check the path.")
    if infos and isinstance(infos[0], hub.RepoFile):
        return Found([_entry(request.id, commit, infos[0], root.rpartition("/")[2])], details=details)
    prefix = root and root.rstrip("/") + "/"
    tree = hub.list_repo_tree(path_in_repo=prefix[:-1] or None, recursive=True, **where)
    files = (info for info in tree if isinstance(info, hub.RepoFile))
    entries = [_entry(request.id, commit, info, info.path.removeprefix(prefix)) for info in files]
    return Found([entry for entry in entries if covers(entry.parts, pattern)], pattern, details=details)


def _by_config(request: _Request, commit: str) -> Found:
    """`datasets` decides which files make up each split, as it would for `load_dataset`."""
    import datasets

    name = f"hf://datasets/{request.id}"
    datasets.disable_progress_bars()
    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False  # It would report the data set's name to another server.
    try:
        with raising_hidden_faults(name):
            builder = datasets.load_dataset_builder(name, request.config, revision=commit)
    except (ValueError, RuntimeError, FileNotFoundError) as error:
        if "gated dataset" in str(error):
            raise
        raise TokenmillError(f"{name} {_why_not(error, request)}") from None
    if not builder.config.data_files:
        raise Interrupted(f"{name}: the Hub did not list its files.")
    if builder.name not in readers.NAMES:
        raise TokenmillError(f"{name} is a data set of the kind {builder.name!r}, not of text files or tables.")
    marker = f"@{commit}/"
    paths = [
        (str(split), url.partition(marker)[2]) for split, urls in builder.config.data_files.items() for url in urls
    ]
    infos: dict[str, Any] = {}
    for start in range(0, len(paths), _PATHS_PER_REQUEST):
        asked = [path for _, path in paths[start : start + _PATHS_PER_REQUEST]]
        infos |= {
            info.path: info for info in hub.get_paths_info(request.id, asked, repo_type="dataset", revision=commit)
        }
    unit = _UNITS.get(getattr(builder.config, "sample_by", ""), "")
    entries = [_entry(request.id, commit, infos[path], path, split, unit) for split, path in paths]
    return Found(entries, details={"id": request.id, "commit": commit, "config": builder.config.name})


def _why_not(error: Exception, request: _Request) -> str:
    if "scripts are no longer supported" in str(error):
        copies = short_names.copies_of(request.id)
        return f"is made by a script, which tokenmill does not run. {copies or 'Name its files, or a copy as Parquet.'}"
    if configs := re.search(r"(?i)(?:available configs|Available): (\[.*?\])", str(error)):
        problem = f"has no config {request.config!r}" if request.config else "has several configs"
        return f"{problem}. With --config, choose among {configs[1][:1000]}."
    return f"cannot be read: {str(error).splitlines()[0][:300]}"


def _parts(file: File) -> dict[str, Any]:
    id, _, rest = file.path.partition("@")
    commit, _, path = rest.partition("/")
    return {"repo_id": id, "filename": path, "revision": commit, "repo_type": "dataset"}


@contextmanager
def _xet_faults_explained(file: File) -> Iterator[None]:
    """Xet, which carries large files, raises Python's own errors, and gives the disk's only as text."""
    try:
        yield
    except Exception as error:
        if not any(frame.name == "xet_get" for frame in traceback.extract_tb(error.__traceback__)):
            raise
        if isinstance(error, errors.HfHubHTTPError):
            raise
        for code in (errno.ENOSPC, errno.EDQUOT):
            if os.strerror(code) in str(error):
                raise OSError(code, os.strerror(code), file.name) from None
        raise Interrupted(f"{file.name}: the transfer failed ({type(error).__name__}).") from None


class HubBackend(RemoteBackend):
    """Copies are kept in the Hugging Face cache, where other programs find them too."""

    checks_sha256 = False
    text_unit = "line"

    def ask(self, settings: ListSettings, address: Address) -> Found:
        request, notes = _request(settings, address)
        with _explained(request.id):
            commit = hub.dataset_info(request.id, revision=request.revision, expand=["sha"], timeout=15).sha
            # A commit never changes, and asking `datasets` takes seconds.
            found = self.saved_listing(settings, address)
            if not found or found.details["commit"] != commit or _unchecked(found):
                found = (_by_path if request.path else _by_config)(request, str(commit))
                if unchecked := _unchecked(found):
                    hub.get_hf_file_metadata(hub.hf_hub_url(**_parts(unchecked[0])))  # Raises if access is lacking.
        found.notes = notes
        return found

    def chunks(self, address: Address, file: File, start: int) -> Generator[bytes, None, None]:
        def fetch(start: int, stop: int) -> bytes:
            headers = utils.build_hf_headers() | {"Range": f"bytes={start}-{stop - 1}", "Accept-Encoding": "identity"}
            with _explained(file.path.partition("@")[0]):
                response = hub.get_session().get(hub.hf_hub_url(**_parts(file)), headers=headers, timeout=60)
                utils.hf_raise_for_status(response)
            return response.content if response.status_code == 206 else response.content[start:]

        return ranged(file, start, fetch)

    def identity(self, file: File) -> Hashable:
        return file.name, file.checksum  # The path holds the commit, and most files outlast many.

    def folder(self, settings: DownloadSettings) -> Path:
        return Path(settings.hub_cache_dir or constants.HF_HUB_CACHE).expanduser().resolve()

    def listing_path(self, settings: ListSettings, address: Address) -> Path:
        """Beside the files, so that any build that finds them offline finds this too."""
        return self.folder(settings) / ".tokenmill" / key_of(constants.ENDPOINT, _request(settings, address)[0])

    def saved_listing(self, settings: ListSettings, address: Address) -> Found | None:
        """An earlier version may have saved checksums that were masked."""
        if found := super().saved_listing(settings, address):
            for entry in found.entries:
                entry.file = _without_masked_checksum(entry.file)
        return found

    def fetch(self, settings: DownloadSettings, file: File) -> Path:
        if (path := self.local_copy(settings, file)) and matches_checksum(path, file):
            return path
        again = path is not None
        if not (blob := self.copy_path(settings, file)):
            return with_retries(lambda: self._download(settings, file, again=again))
        draft = draft_path(settings, file, blob)
        if not draft.exists():
            with suppress(Interrupted):
                if matches_checksum(path := self._download(settings, file, again=again), file):
                    return path
        # Plain requests go on from the last byte, and need none of Xet's servers.
        transfer(settings, file, draft)
        if matches_checksum(draft, file):
            draft.replace(blob)
            if (path := self.local_copy(settings, file)) and path != blob.resolve():
                discard(path)  # A damaged copy, in a cache without symbolic links.
            # This finds the blob, and links to it.
            path = with_retries(lambda: self._download(settings, file, again=False))
            if path == blob.resolve() or matches_checksum(path, file):
                return path
        discard(draft)
        raise Interrupted(f"{file.name} does not match the Hub's checksum.")

    def local_copy(self, settings: DownloadSettings, file: File) -> Path | None:
        path = hub.try_to_load_from_cache(cache_dir=self.folder(settings), **_parts(file))
        return Path(path).resolve() if isinstance(path, str) else None

    def copy_path(self, settings: DownloadSettings, file: File) -> Path | None:
        """Where the Hugging Face cache keeps this content, for every commit that has it."""
        if not file.checksum:
            return None
        repository = "--".join(["datasets", *_parts(file)["repo_id"].split("/")])
        return self.folder(settings) / repository / "blobs" / file.checksum.partition(":")[2]

    def _download(self, settings: DownloadSettings, file: File, *, again: bool) -> Path:
        """With the Hub's client, which is the fastest way, but keeps nothing of a transfer that fails."""
        utils.disable_progress_bars()
        blob = self.copy_path(settings, file)
        # The client waits for any other transfer of this file, so those that remain after it were killed.
        leftovers = list(blob.parent.glob(f"{blob.name}.*.incomplete")) if blob else []
        with _explained(file.path.partition("@")[0]), _xet_faults_explained(file):
            path = hub.hf_hub_download(cache_dir=self.folder(settings), force_download=again, **_parts(file))
        for leftover in leftovers:
            with suppress(OSError):
                leftover.unlink()
        return Path(path).resolve()


BACKEND = HubBackend()
