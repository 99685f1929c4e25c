"""Files, folders and globs at s3:// and gs://, through fsspec."""

from collections.abc import Container, Generator, Iterable
from datetime import datetime
from typing import Any

from tokenmill.engine.recipe.job import PRIVATE_FOLDER
from tokenmill.engine.recipe.urls import split_login
from tokenmill.engine.sources.backends.base import Found, FoundFile
from tokenmill.engine.sources.backends.remote import RemoteBackend, ranged
from tokenmill.engine.sources.model import File
from tokenmill.engine.sources.patterns import covers, split_glob
from tokenmill.engine.sources.remote_file import changed
from tokenmill.engine.sources.settings import Address, ListSettings
from tokenmill.engine.storage.bucket_access import explained, file_system, signature_of
from tokenmill.engine.storage.previous import Previous


def _modified(info: dict[str, Any]) -> float:
    moment = info.get("LastModified") or info.get("mtime")
    return moment.timestamp() if isinstance(moment, datetime) else 0


def _output_within(settings: ListSettings, prefix: str, names: Iterable[str]) -> tuple[tuple[str, ...], Container[str]]:
    """What tokenmill wrote under a prefix: whole folders and, if the prefix is the output itself, single files."""
    out, cache = (url.partition("://")[2] + "/" for url in (settings.folders.remote_out, settings.folders.remote_cache))
    folders = {name.partition(f"{PRIVATE_FOLDER}/")[0] for name in names if f"/{PRIVATE_FOLDER}/" in name}
    folders |= {own.removeprefix(prefix) for own in (out, cache) if own.startswith(prefix) and own != prefix}
    # The working folder has a copy of the bucket's record.
    return tuple(sorted(folders)), Previous(settings.folders).built.files if out == prefix else ()


class BucketBackend(RemoteBackend):
    def ask(self, settings: ListSettings, address: Address) -> Found:
        system = file_system(address.url)
        scheme, _, path = split_login(address.url)[0].partition("://")

        def entry(relative: str, info: dict[str, Any], checksum: str | None = None) -> FoundFile:
            file = File(
                name=f"{scheme}://{info['name']}",
                path=info["name"],
                size=int(info["size"]),
                signature=signature_of(info),
                backend=address.backend,
                checksum=checksum,
            )
            return FoundFile(relative, file, _modified(info))

        root, pattern = split_glob(path)
        with explained(address.url, address.name):
            if not pattern and (info := system.info(root))["type"] == "file" and not root.endswith("/"):
                return Found([entry(root.rpartition("/")[2], info, address.checksum)])
            prefix = root.rstrip("/") + "/"
            listed = system.find(prefix, detail=True)
        inside = {name.removeprefix(prefix): info for name, info in listed.items() if not name.endswith("/")}
        folders, files = _output_within(settings, prefix, inside)
        wanted = (name for name in inside if covers(tuple(name.split("/")), pattern) and name not in files)
        entries = [entry(name, inside[name]) for name in wanted if not name.startswith(folders)]
        return Found(entries, pattern, [f"{folder} (tokenmill's output)" for folder in folders])

    def chunks(self, address: Address, file: File, start: int) -> Generator[bytes, None, None]:
        system = file_system(address.url)

        def fetch(start: int, stop: int) -> bytes:
            with explained(address.url, file.name):
                block, info = system.cat_file(file.path, start=start, end=stop), system.info(file.path)
            if signature_of(info) != file.signature:
                raise changed(file)
            return block

        return ranged(file, start, fetch)


BACKEND = BucketBackend()
