"""Describe a finished build in its manifest, and refuse one whose ledger does not balance."""

from typing import Any

import msgspec

from tokenmill import __version__
from tokenmill.engine.core.ledger import Ledger
from tokenmill.engine.core.splits import SPLITS
from tokenmill.engine.formats.base import Format
from tokenmill.engine.output.support import tokenizer_folders
from tokenmill.engine.pipeline.totals import TokenizeTotals
from tokenmill.engine.recipe.job import Job
from tokenmill.engine.shaping import mix
from tokenmill.engine.shaping.emptiness import check_splits, empty_source
from tokenmill.engine.storage.manifest import (
    FORMAT_VERSION,
    Balance,
    FileRecord,
    InputRecord,
    Manifest,
    PartRecord,
    SetRecord,
    SourceRecord,
    SplitRecord,
    TokenizerRecord,
    own_checksum,
)


def make_manifest(
    job: Job,
    totals: TokenizeTotals,
    ledger: Ledger,
    sets: list[SetRecord],
    extras: list[FileRecord],
    support: list[FileRecord],
) -> Manifest:
    splits = {split: [record for record in sets if record.files.stream.split == split] for split in SPLITS}
    settings = job.recipe.data_settings()
    shares, reports = mix.describe(job.recipe, ledger), ledger.by_source(len(totals.listings))
    manifest = Manifest(
        tokenmill=__version__,
        format_version=FORMAT_VERSION,
        recipe=settings,
        format={"name": job.recipe.format, "packing": job.recipe.packing, **Format.of(job).details()},
        **_with_balances(ledger.report()),
        splits={split: _describe_split(members) for split, members in splits.items() if members},
        tokenizers=_describe_tokenizers(job),
        inputs=[
            SourceRecord(
                source=settings["sources"][number]["path"],
                fingerprint=totals.fingerprint(number),
                files=[InputRecord(file.name, file.size) for file in listing.files],
                **_with_balances(reports[number] | listing.details | shares[number]),
            )
            for number, listing in enumerate(totals.listings)
        ],
        checksum="xxh3_128",
        files=[record for file_set in sets for record in file_set.data] + extras,
        support_files=[file_set.trace for file_set in sets] + support,
    )
    _check(job, manifest, ledger)
    manifest.manifest_checksum = own_checksum(manifest.as_dict())
    return manifest


def _with_balances(report: dict[str, Any]) -> dict[str, Any]:
    return report | {unit: Balance(**report[unit]) for unit in ("documents", "tokens")}


def _describe_split(sets: list[SetRecord]) -> SplitRecord:
    parts = [
        PartRecord(
            group=file_set.files.stream.group,
            files=[record.path for record in file_set.data],
            trace=file_set.trace.path,
            counts=dict(sorted(file_set.counts.items())),
        )
        for file_set in sets
    ]
    totals = {unit: sum(part.counts.get(unit, 0) for part in parts) for unit in ("documents", "tokens", "rows")}
    return SplitRecord(**totals, parts=parts)


def _describe_tokenizers(job: Job) -> list[TokenizerRecord]:
    folders = tokenizer_folders(job.tokenizers)
    return [
        msgspec.convert(
            msgspec.structs.asdict(tokenizer) | {"column": column, "folder": folders[tokenizer.fingerprint]},
            TokenizerRecord,
        )
        for column, tokenizer in zip(job.recipe.columns, job.tokenizers, strict=True)
    ]


def _check(job: Job, manifest: Manifest, ledger: Ledger) -> None:
    if problems := manifest.imbalances():
        raise AssertionError(f"The ledger does not balance, so nothing was committed: {problems[0]}")
    # Earlier stages have checked as much, but a packing may drop documents too.
    for number, source in enumerate(manifest.inputs):
        if not source.documents.written:
            raise empty_source(job.recipe, number, ledger)
    filled = [name for name, split in manifest.splits.items() if split.rows]
    check_splits(job.recipe, filled, manifest.documents.written)
