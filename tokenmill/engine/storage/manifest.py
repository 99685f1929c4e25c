"""manifest.json: what a finished folder holds, and how it was made. It never says when, or how fast."""

from collections import Counter
from pathlib import Path
from typing import Any

import msgspec

from tokenmill import __version__
from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.core.files import checksum
from tokenmill.engine.core.ledger import Ledger, imbalances
from tokenmill.engine.formats import format_of
from tokenmill.engine.output.merge import SetRecord
from tokenmill.engine.output.staging import FileRecord
from tokenmill.engine.output.support import tokenizer_folders
from tokenmill.engine.pipeline.totals import TokenizeTotals
from tokenmill.engine.recipe.job import Job
from tokenmill.engine.shaping import mix
from tokenmill.engine.shaping.emptiness import check_splits, empty_source
from tokenmill.engine.storage.slices import SPLITS

MANIFEST = "manifest.json"
FORMAT_VERSION = 1
Manifest = dict[str, Any]

_TOKENIZER_FACTS = (
    *("name", "fingerprint", "vocab_size", "highest_id", "prefix", "suffix", "special_ids"),
    *("bos", "eos", "pad", "unk", "cls", "sep", "mask"),
)


def make_manifest(
    job: Job,
    totals: TokenizeTotals,
    ledger: Ledger,
    sets: list[SetRecord],
    extras: list[FileRecord],
    support: list[FileRecord],
) -> Manifest:
    splits = {split: [each for each in sets if each.files.stream.split == split] for split in SPLITS}
    settings = job.recipe.data_settings()
    parts, reports = mix.describe(job.recipe, ledger), ledger.by_source(len(totals.listings))
    inputs = zip(settings["sources"], totals.listings, parts, reports, strict=True)
    manifest = {
        "tokenmill": __version__,
        "format_version": FORMAT_VERSION,
        "recipe": settings,
        "format": {"name": job.recipe.format, "packing": job.recipe.packing, **format_of(job).details()},
        **ledger.report(),
        "splits": {split: _describe_split(members) for split, members in splits.items() if members},
        "tokenizers": _describe_tokenizers(job),
        "inputs": [
            {
                "source": source["path"],
                "fingerprint": totals.fingerprint(number),
                **listing.details,
                **part,
                **report,
                "files": [{"name": file.name, "size": file.size} for file in listing.files],
            }
            for number, (source, listing, part, report) in enumerate(inputs)
        ],
        "checksum": "xxh3_128",
        "files": [record for each in sets for record in each.records[:-1]] + extras,
        "support_files": [each.records[-1] for each in sets] + support,
    }
    _check(job, manifest, ledger)
    manifest["manifest_checksum"] = own_checksum(manifest)
    return msgspec.json.decode(msgspec.json.encode(manifest))


def own_checksum(manifest: Manifest) -> str:
    return checksum(msgspec.json.encode({key: value for key, value in manifest.items() if key != "manifest_checksum"}))


def _describe_split(sets: list[SetRecord]) -> dict[str, Any]:
    totals = Counter[str]()
    for each in sets:
        totals.update(each.counts)
    return {name: totals[name] for name in ("documents", "tokens", "rows")} | {
        "parts": [
            {
                "group": each.files.stream.group,
                "files": [record.path for record in each.records[:-1]],
                "trace": each.records[-1].path,
                "counts": dict(sorted(each.counts.items())),
            }
            for each in sets
        ]
    }


def _describe_tokenizers(job: Job) -> list[dict[str, Any]]:
    """One for each column. The engine is left out, since it does not change the data."""
    folders = tokenizer_folders(job)
    described = []
    for column, tokenizer in zip(job.recipe.columns, job.tokenizers, strict=True):
        facts = {name: getattr(tokenizer, name) for name in _TOKENIZER_FACTS}
        described.append({"column": column, "folder": folders[tokenizer.fingerprint], **facts})
    return described


def _check(job: Job, manifest: Manifest, ledger: Ledger) -> None:
    if problems := [problem for report in (manifest, *manifest["inputs"]) for problem in imbalances(report)]:
        raise AssertionError(f"The ledger does not balance, so nothing was committed: {problems[0]}")
    # Earlier stages have checked as much, but a packing may drop documents too.
    for number, source in enumerate(manifest["inputs"]):
        if not source["documents"]["written"]:
            raise empty_source(job.recipe, number, ledger)
    filled = [name for name, split in manifest["splits"].items() if split["rows"]]
    check_splits(job.recipe, filled, manifest["documents"]["written"])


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
