"""manifest.json: what a finished folder holds, and how it was made. It never says when, or how fast."""

from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.core.files import checksum
from tokenmill.engine.core.ledger import Counts
from tokenmill.engine.core.splits import FileSet

MANIFEST = "manifest.json"
RUN = "run.json"
REPORT = "report.html"
REJECTS = "rejects.jsonl"
FORMAT_VERSION = 1
Manifest = dict[str, Any]


class FileRecord(Struct):
    """A file as the manifest lists it."""

    path: str
    size: int
    blocks: list[tuple[int, str]]
    """The size and XXH3-128 of consecutive stretches."""


class SetRecord(Struct):
    """A finished file set. Its trace is its last file."""

    files: FileSet
    counts: Counts
    ledger: Counts
    records: list[FileRecord]


def own_checksum(manifest: Manifest) -> str:
    return checksum(msgspec.json.encode({key: value for key, value in manifest.items() if key != "manifest_checksum"}))


def encode_json(content: Any) -> bytes:
    return msgspec.json.format(msgspec.json.encode(content), indent=1) + b"\n"


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    try:
        manifest = msgspec.json.decode(path.read_bytes(), type=Manifest)
    except (FileNotFoundError, NotADirectoryError):
        raise TokenmillError(f"{folder} holds no finished build: it has no {MANIFEST}.") from None
    except ValueError as error:
        raise TokenmillError(f"{path} is damaged ({error}). Run the build again.") from None
    if not {"tokenmill", "format_version"} <= manifest.keys():
        raise TokenmillError(f"{path} was not written by tokenmill.")
    if manifest["format_version"] != FORMAT_VERSION:
        raise UnknownVersion(f"{path} has format version {manifest['format_version']}. Upgrade tokenmill.")
    return manifest


class UnknownVersion(TokenmillError):
    pass
