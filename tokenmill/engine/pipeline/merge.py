"""Merge: join the parts into files, and commit them."""

import os

from tokenmill.engine.core.errors import StaleStateError
from tokenmill.engine.core.files import key_of
from tokenmill.engine.formats import blend, format_of
from tokenmill.engine.output import commit
from tokenmill.engine.output.changes import describe_changes
from tokenmill.engine.output.merge import Merged, SetRecord, lay_out, place, share_out
from tokenmill.engine.output.staging import from_home, preview, stage_bytes
from tokenmill.engine.output.support import Staged, stage_support
from tokenmill.engine.pipeline.context import Context, StageFigures
from tokenmill.engine.pipeline.totals import TokenizeTotals
from tokenmill.engine.pipeline.upload import deliver
from tokenmill.engine.pipeline.write import Parts
from tokenmill.engine.storage.manifest import MANIFEST, Manifest, encode_json, make_manifest, read_manifest
from tokenmill.engine.storage.previous import REPORT, RUN, Built, owned_files
from tokenmill.tasks import artifacts
from tokenmill.tasks.page import publish_page
from tokenmill.tasks.runner import Call, Step

MERGE = Step("merge", place, Merged, per_folder=True)
SUPPORT = Step("merge", stage_support, Staged, per_folder=True)


def merge(context: Context, totals: TokenizeTotals, parts: Parts) -> Manifest:
    job, folders = context.job, context.job.folders
    format = format_of(job)
    support = SUPPORT.start(context, Call("tokenizer and rejects", (totals.rejecting,)))
    sets = sorted(parts.kept + _join(context, parts), key=lambda each: each.files)
    context.ledger.update(totals.ledger)
    for each in sets:
        context.ledger.update(each.ledger)

    fingerprint = key_of([record.blocks for each in sets for record in each.records[:-1]])
    extras = format.extras({each.files: each.counts for each in sets}, fingerprint)
    extra_records = [stage_bytes(folders, from_home(folders, path), data) for path, data in extras.items()]
    support_records = support.result().records
    support_records += [stage_bytes(folders, path, data) for path, data in blend.blend_files(job, sets).items()]
    manifest = make_manifest(job, totals, context.ledger, sets, extra_records, support_records)

    records = [record for each in sets for record in each.records] + extra_records + support_records
    built = Built(
        name=job.recipe.name,
        out=os.path.relpath(folders.out, folders.manifest_dir),
        files=owned_files(records),
        key=totals.key,
        sets={parts.keys[each.files]: each for each in sets},
        tasks={stage: figures.computed + figures.cached for stage, figures in context.stages.items()},
    )
    derived = {file["path"]: format.derived_from(folders.manifest_dir / file["path"]) for file in manifest["files"]}
    journal = commit.prepare(context.session.previous, built, derived)
    context.notes[:0] = describe_changes(context.session.previous, journal)
    run = artifacts.describe_run(context, totals, manifest)
    with preview(folders, built.files, journal.moves) as home:
        stage_bytes(folders, REPORT, publish_page(context, manifest, run, home))
    stage_bytes(folders, RUN, encode_json(run))
    stage_bytes(folders, MANIFEST, encode_json(manifest))
    deliver(context, journal)
    context.session.cache.finish()
    artifacts.publish(context, manifest, run)
    return manifest


def _join(context: Context, parts: Parts) -> list[SetRecord]:
    sets, placements = lay_out(context.job, parts.written)
    records = {record.path: record for each in sets for record in each.records}
    damaged = set()
    for group, merged in MERGE.map(
        context,
        share_out(placements),
        lambda group: Call(f"{group[0].path} from byte {group[0].offset}", (group,)),
    ):
        for placement, checksum in zip(group, merged.checksums, strict=True):
            if checksum is None:
                damaged.add(placement.path)
            elif placement.size:
                records[placement.path].blocks.append((placement.size, checksum))
    if damaged:
        raise StaleStateError(f"staged parts of {min(damaged)} were damaged")
    return sets


def keep(context: Context, totals: TokenizeTotals) -> Manifest:
    """Finish a run that found the folder up to date."""
    folders = context.job.folders
    for stage, count in context.session.previous.built.tasks.items():
        figures = context.stages.setdefault(stage, StageFigures())
        figures.cached = max(figures.cached, count - figures.computed)
    context.notes.append("Nothing has changed since the last build, so its files were kept.")
    manifest = read_manifest(folders.manifest_dir)
    run = artifacts.describe_run(context, totals, manifest)
    context.session.output.write_run(encode_json(run))
    publish_page(context, manifest, run, folders.manifest_dir)
    artifacts.publish(context, manifest, run)
    return manifest
