"""Merge: join the fragments into files, and describe them in a manifest."""

import os

from tokenmill.engine.core.errors import StaleStateError
from tokenmill.engine.core.files import key_of
from tokenmill.engine.formats.base import Format
from tokenmill.engine.output.merge import group_placements, lay_out, place_blocks
from tokenmill.engine.output.staging import from_manifest_dir, stage_bytes
from tokenmill.engine.output.support import SupportSettings, stage_support
from tokenmill.engine.pipeline.context import Context
from tokenmill.engine.pipeline.manifest import make_manifest
from tokenmill.engine.pipeline.totals import TokenizeTotals
from tokenmill.engine.pipeline.write import WriteResult
from tokenmill.engine.storage.manifest import Manifest, SetRecord
from tokenmill.engine.storage.previous import Built, owned_files


def merge(context: Context, totals: TokenizeTotals, result: WriteResult) -> tuple[Manifest, Built]:
    job, folders = context.job, context.job.folders
    format = Format.of(job)
    support = context.runner.start(
        stage_support.call("tokenizer and rejects", SupportSettings.of(job), totals.rejecting)
    )
    sets = sorted(result.kept + _join(context, format, result), key=lambda file_set: file_set.files)
    context.ledger.update(totals.ledger)
    for file_set in sets:
        context.ledger.update(file_set.ledger)

    fingerprint = key_of([record.blocks for file_set in sets for record in file_set.data])
    extras = format.extras({file_set.files: file_set.counts for file_set in sets}, fingerprint)
    extra_records = [stage_bytes(folders, from_manifest_dir(folders, path), data) for path, data in extras.items()]
    support_records = support.result().records
    support_records += [stage_bytes(folders, path, data) for path, data in format.support_files(sets).items()]
    manifest = make_manifest(job, totals, context.ledger, sets, extra_records, support_records)

    records = [record for file_set in sets for record in file_set.records] + extra_records + support_records
    built = Built(
        name=job.recipe.name,
        out=os.path.relpath(folders.out, folders.manifest_dir),
        files=owned_files(records),
        key=totals.key,
        sets={result.keys[file_set.files]: file_set for file_set in sets},
        tasks={stage: stats.computed + stats.cached for stage, stats in context.runner.stats.items()},
    )
    return manifest, built


def _join(context: Context, format: Format, result: WriteResult) -> list[SetRecord]:
    sets, placements = lay_out(format, result.written)
    records = {record.path: record for file_set in sets for record in file_set.records}
    damaged = set()
    for group, merged in context.runner.map(
        group_placements(placements),
        lambda group: place_blocks.call(f"{group[0].path} from byte {group[0].offset}", context.job.folders, group),
    ):
        for placement, checksum in zip(group, merged.checksums, strict=True):
            if checksum is None:
                damaged.add(placement.path)
            elif placement.size:
                records[placement.path].blocks.append((placement.size, checksum))
    if damaged:
        raise StaleStateError(f"staged blocks of {min(damaged)} were damaged")
    return sets
