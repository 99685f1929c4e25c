"""Merge: join the parts into files, and commit them."""

import os

from tokenmill.engine.core.errors import StartOver
from tokenmill.engine.core.files import key_of
from tokenmill.engine.formats import blend, format_of
from tokenmill.engine.output import commit
from tokenmill.engine.output.changes import describe_changes
from tokenmill.engine.output.merge import Merged, SetRecord, lay_out, place, share_out
from tokenmill.engine.output.staging import from_home, preview, stage_bytes
from tokenmill.engine.output.support import Staged, stage_support
from tokenmill.engine.pipeline.context import Conductor, StageFigures
from tokenmill.engine.pipeline.totals import Intake
from tokenmill.engine.pipeline.upload import deliver
from tokenmill.engine.pipeline.write import Parts
from tokenmill.engine.storage.manifest import MANIFEST, Manifest, encode_json, make_manifest, read_manifest
from tokenmill.engine.storage.previous import REPORT, RUN, Built, owned_files
from tokenmill.tasks import artifacts
from tokenmill.tasks.page import publish_page
from tokenmill.tasks.runner import Call, Step

MERGE = Step("merge", place, Merged, per_folder=True)
SUPPORT = Step("merge", stage_support, Staged, per_folder=True)


def merge(conductor: Conductor, intake: Intake, parts: Parts) -> Manifest:
    job, folders = conductor.job, conductor.job.folders
    format = format_of(job)
    support = SUPPORT.start(conductor, Call("tokenizer and rejects", (intake.rejecting,)))
    sets = sorted(parts.kept + _join(conductor, parts), key=lambda each: each.files)
    conductor.ledger.update(intake.ledger)
    for each in sets:
        conductor.ledger.update(each.ledger)

    fingerprint = key_of([record.blocks for each in sets for record in each.records[:-1]])
    extras = format.extras({each.files: each.counts for each in sets}, fingerprint)
    extra_records = [stage_bytes(folders, from_home(folders, path), data) for path, data in extras.items()]
    support_records = support.result().records
    support_records += [stage_bytes(folders, path, data) for path, data in blend.blend_files(job, sets).items()]
    manifest = make_manifest(job, intake, conductor.ledger, sets, extra_records, support_records)

    records = [record for each in sets for record in each.records] + extra_records + support_records
    built = Built(
        name=job.recipe.name,
        out=os.path.relpath(folders.out, folders.home),
        files=owned_files(records),
        key=intake.key,
        sets={parts.keys[each.files]: each for each in sets},
        tasks={stage: figures.computed + figures.cached for stage, figures in conductor.stages.items()},
    )
    derived = {file["path"]: format.derived_from(folders.home / file["path"]) for file in manifest["files"]}
    journal = commit.prepare(conductor.session.previous, built, derived)
    conductor.notes[:0] = describe_changes(conductor.session.previous, journal)
    run = artifacts.describe_run(conductor, intake, manifest)
    with preview(folders, built.files, journal.moves) as home:
        stage_bytes(folders, REPORT, publish_page(conductor, manifest, run, home))
    stage_bytes(folders, RUN, encode_json(run))
    stage_bytes(folders, MANIFEST, encode_json(manifest))
    deliver(conductor, journal)
    conductor.session.cache.finish()
    artifacts.publish(conductor, manifest, run)
    return manifest


def _join(conductor: Conductor, parts: Parts) -> list[SetRecord]:
    sets, placements = lay_out(conductor.job, parts.written)
    records = {record.path: record for each in sets for record in each.records}
    damaged = set()
    for group, merged in MERGE.map(
        conductor,
        share_out(placements),
        lambda group: Call(f"{group[0].path} from byte {group[0].offset}", (group,)),
    ):
        for placement, checksum in zip(group, merged.checksums, strict=True):
            if checksum is None:
                damaged.add(placement.path)
            elif placement.size:
                records[placement.path].blocks.append((placement.size, checksum))
    if damaged:
        raise StartOver(f"staged parts of {min(damaged)} were damaged")
    return sets


def keep(conductor: Conductor, intake: Intake) -> Manifest:
    """Finish a run that found the folder up to date."""
    folders = conductor.job.folders
    for stage, count in conductor.session.previous.built.tasks.items():
        figures = conductor.stages.setdefault(stage, StageFigures())
        figures.cached = max(figures.cached, count - figures.computed)
    conductor.notes.append("Nothing has changed since the last build, so its files were kept.")
    manifest = read_manifest(folders.home)
    run = artifacts.describe_run(conductor, intake, manifest)
    conductor.session.output.write_run(encode_json(run))
    publish_page(conductor, manifest, run, folders.home)
    artifacts.publish(conductor, manifest, run)
    return manifest
