"""Describe a finished build in its manifest, and refuse one whose ledger does not balance."""

from collections import Counter
from typing import Any

import msgspec

from tokenmill import __version__
from tokenmill.engine.core.ledger import Ledger, imbalances
from tokenmill.engine.core.splits import SPLITS
from tokenmill.engine.formats import format_of
from tokenmill.engine.output.merge import SetRecord
from tokenmill.engine.output.staging import FileRecord
from tokenmill.engine.output.support import tokenizer_folders
from tokenmill.engine.pipeline.totals import TokenizeTotals
from tokenmill.engine.recipe.job import Job
from tokenmill.engine.shaping import mix
from tokenmill.engine.shaping.emptiness import check_splits, empty_source
from tokenmill.engine.storage.manifest import FORMAT_VERSION, Manifest, own_checksum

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
