"""Files, folders and globs at s3:// and gs://, through fsspec."""

from collections.abc import Callable, Container, Generator, Iterable
from datetime import datetime
from typing import Any

from tokenmill.engine.recipe.job import PRIVATE_FOLDER, Job
from tokenmill.engine.recipe.urls import split_login
from tokenmill.engine.sources.backends import Address, Entry, Found
from tokenmill.engine.sources.model import File
from tokenmill.engine.sources.patterns import covers, split_glob
from tokenmill.engine.sources.remote_file import changed
from tokenmill.engine.storage.bucket_access import explained, file_system, signature_of

_FIRST_BLOCK, _LARGEST_BLOCK = 1 << 20, 32 << 20


def _modified(info: dict[str, Any]) -> float:
    moment = info.get("LastModified") or info.get("mtime")
    return moment.timestamp() if isinstance(moment, datetime) else 0


def find(job: Job, address: Address) -> Found:
    system = file_system(address.url)
    scheme, _, path = split_login(address.url)[0].partition("://")
    digest = None if address.origin[1] else job.recipe.sources[address.origin[0]].sha256

    def entry(relative: str, info: dict[str, Any], checksum: str | None = None) -> Entry:
        path = info["name"]
        facts = {
            "size": int(info["size"]),
            "signature": signature_of(info),
            "origin": address.origin,
            "checksum": checksum,
        }
        return Entry(relative, File(name=f"{scheme}://{path}", path=path, place="bucket", **facts), _modified(info))  # type: ignore[arg-type]

    root, pattern = split_glob(path)
    with explained(address.url, address.name):
        if not pattern and (info := system.info(root))["type"] == "file" and not root.endswith("/"):
            return Found([entry(root.rpartition("/")[2], info, digest and f"sha256:{digest.lower()}")])
        prefix = root.rstrip("/") + "/"
        listed = system.find(prefix, detail=True)
    inside = {name.removeprefix(prefix): info for name, info in listed.items() if not name.endswith("/")}
    folders, files = _output_within(job, prefix, inside)
    wanted = (name for name in inside if covers(tuple(name.split("/")), pattern) and name not in files)
    entries = [entry(name, inside[name]) for name in wanted if not name.startswith(folders)]
    return Found(entries, pattern, [f"{folder} (tokenmill's output)" for folder in folders])


def _output_within(job: Job, prefix: str, names: Iterable[str]) -> tuple[tuple[str, ...], Container[str]]:
    """What tokenmill wrote under a prefix: whole folders and, if the prefix is the output itself, single files."""
    from tokenmill.engine.storage.previous import Previous

    out, cache = (url.partition("://")[2] + "/" for url in (job.folders.remote_out, job.folders.remote_cache))
    folders = {name.partition(f"{PRIVATE_FOLDER}/")[0] for name in names if f"/{PRIVATE_FOLDER}/" in name}
    folders |= {place.removeprefix(prefix) for place in (out, cache) if place.startswith(prefix) and place != prefix}
    # The working folder has a copy of the bucket's record.
    return tuple(sorted(folders)), Previous(job.folders).built.files if out == prefix else ()


def ranged(file: File, start: int, fetch: Callable[[int, int], bytes]) -> Generator[bytes, None, None]:
    """Blocks that grow, so that a little is cheap to read and a lot is quick."""
    size = _FIRST_BLOCK
    while start < file.size and (block := fetch(start, min(start + size, file.size))):
        yield block
        start, size = start + len(block), min(2 * size, _LARGEST_BLOCK)


def chunks(address: Address, file: File, start: int) -> Generator[bytes, None, None]:
    system = file_system(address.url)

    def fetch(start: int, stop: int) -> bytes:
        with explained(address.url, file.name):
            block, info = system.cat_file(file.path, start=start, end=stop), system.info(file.path)
        if signature_of(info) != file.signature:
            raise changed(file)
        return block

    return ranged(file, start, fetch)
