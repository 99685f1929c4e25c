"""manifest.json: what a finished folder holds, and how it was made. It never says when, or how fast."""

from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, field

from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.core.files import checksum
from tokenmill.engine.core.ledger import Counts
from tokenmill.engine.core.splits import FileSet

MANIFEST = "manifest.json"
RUN = "run.json"
REPORT = "report.html"
REJECTS = "rejects.jsonl"
FORMAT_VERSION = 1


class FileRecord(Struct):
    """A file as the manifest lists it."""

    path: str
    size: int
    blocks: list[tuple[int, str]]
    """The size and XXH3-128 of consecutive stretches."""


class SetRecord(Struct):
    """A finished file set, as a build keeps it for the next one."""

    files: FileSet
    counts: Counts
    ledger: Counts
    data: list[FileRecord] = field(name="records")
    trace: FileRecord = field(default_factory=lambda: FileRecord("", 0, []))

    def __post_init__(self) -> None:
        if not self.trace.path:  # Release 0.1.0 listed the trace after the data.
            self.trace = self.data.pop()

    @property
    def records(self) -> list[FileRecord]:
        return [*self.data, self.trace]


class Balance(Struct, omit_defaults=True):
    """The ledger of documents or of tokens. The counts that have a default are only for information."""

    read: int
    added: int
    repeated: int
    written: int
    dropped: Counts
    kept_blank: int = 0
    padding: int = 0
    trained: int = 0
    truncated: int = 0
    unknown: int = 0
    with_control_strings: int = 0


class PartRecord(Struct):
    """One of a split's file sets."""

    group: str
    files: list[str]
    trace: str
    counts: Counts

    @property
    def rows(self) -> int:
        return self.counts.get("rows", 0)


class SplitRecord(Struct):
    documents: int
    tokens: int
    rows: int
    parts: list[PartRecord]


class TokenizerRecord(Struct):
    """A column's `Tokenizer`, without what leaves the data unchanged, such as its engine."""

    column: str
    folder: str
    name: str
    fingerprint: str
    vocab_size: int
    highest_id: int
    prefix: list[int]
    suffix: list[int]
    special_ids: list[int]
    bos: int | None
    eos: int | None
    pad: int | None
    unk: int | None
    cls: int | None
    sep: int | None
    mask: int | None


class InputRecord(Struct):
    name: str
    size: int


class SourceRecord(Struct, kw_only=True, omit_defaults=True):
    source: str
    fingerprint: str
    id: str | None = None
    commit: str | None = None
    config: str | None = None
    weight: float | None = None
    share: float | None = None
    epochs: float | None = None
    documents: Balance
    tokens: Balance
    bytes: Counts = {}
    characters: Counts = {}
    mix: Counts = {}
    files: list[InputRecord]


class Manifest(Struct, kw_only=True, omit_defaults=True):
    """The fields are manifest.json's keys, in its order. Paths start at its folder."""

    tokenmill: str
    format_version: int
    recipe: dict[str, Any]
    format: dict[str, Any]
    """The format's `name` and `packing`, and whatever else its reader needs."""
    documents: Balance
    tokens: Balance
    bytes: Counts = {}
    characters: Counts = {}
    mix: Counts = {}
    splits: dict[str, SplitRecord]
    tokenizers: list[TokenizerRecord]
    inputs: list[SourceRecord]
    checksum: str
    files: list[FileRecord]
    support_files: list[FileRecord]
    manifest_checksum: str = ""

    @property
    def parts(self) -> list[PartRecord]:
        return [part for split in self.splits.values() for part in split.parts]

    def as_dict(self) -> dict[str, Any]:
        """What `json.load` makes of the file."""
        return msgspec.json.decode(msgspec.json.encode(self))

    def imbalances(self) -> list[str]:
        """Where read + added + repeated differs from written + dropped, or the parts from the whole."""
        problems = []
        for unit in ("documents", "tokens"):
            whole: Balance = getattr(self, unit)
            sources = [(f"of {source.source}, ", getattr(source, unit)) for source in self.inputs]
            for owner, counts in [("", whole), *sources]:
                came, went = counts.read + counts.added + counts.repeated, counts.written + sum(counts.dropped.values())
                if came != went:
                    problems.append(f"{owner}{came:,} {unit} came in, but {went:,} were written or dropped")
            for holders, total in {
                "sources": sum(counts.written for _, counts in sources),
                "splits": sum(getattr(split, unit) for split in self.splits.values()),
                "files": sum(part.counts.get(unit, 0) for part in self.parts),
            }.items():
                if total != whole.written:
                    problems.append(f"{whole.written:,} {unit} were written, but its {holders} have {total:,}")
        return problems


class UnknownVersion(TokenmillError):
    pass


def own_checksum(content: dict[str, Any]) -> str:
    return checksum(msgspec.json.encode({key: value for key, value in content.items() if key != "manifest_checksum"}))


def encode_json(content: Any) -> bytes:
    return msgspec.json.format(msgspec.json.encode(content), indent=1) + b"\n"


def read_manifest(folder: Path, *, verify: bool = False) -> Manifest:
    path = folder / MANIFEST
    try:
        content = msgspec.json.decode(path.read_bytes(), type=dict[str, Any])
        if not {"tokenmill", "format_version"} <= content.keys():
            raise TokenmillError(f"{path} was not written by tokenmill.")
        if content["format_version"] != FORMAT_VERSION:
            raise UnknownVersion(f"{path} has format version {content['format_version']}. Upgrade tokenmill.")
        # The checksum also covers keys that a later release may have added, which the model leaves out.
        if verify and content.get("manifest_checksum") != own_checksum(content):
            raise TokenmillError(f"{path} was damaged or edited: it fails its own checksum. Build again.")
        return msgspec.convert(content, Manifest)
    except (FileNotFoundError, NotADirectoryError):
        raise TokenmillError(f"{folder} holds no finished build: it has no {MANIFEST}.") from None
    except ValueError as error:
        raise TokenmillError(f"{path} is damaged ({error}). Run the build again.") from None
