"""The three ways in which a run ends well: it commits a build, finds the folder up to date, or waits for its input."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from tokenmill.engine.core.runner import STAGES, StageStats
from tokenmill.engine.core.step import Call
from tokenmill.engine.formats.base import Format
from tokenmill.engine.inspect.finished import FinishedBuild
from tokenmill.engine.inspect.report import trainer
from tokenmill.engine.inspect.report.content import Report
from tokenmill.engine.inspect.report.render import as_html
from tokenmill.engine.inspect.report.samples import sample_rows
from tokenmill.engine.inspect.report.summary import summary_lines
from tokenmill.engine.output import bucket_folder
from tokenmill.engine.output.changes import describe_changes
from tokenmill.engine.output.commit import Journal, prepare
from tokenmill.engine.output.staging import stage_bytes, staged_path
from tokenmill.engine.pipeline.context import Context
from tokenmill.engine.pipeline.totals import TokenizeTotals
from tokenmill.engine.sources import Listing
from tokenmill.engine.storage.manifest import (
    FORMAT_VERSION,
    MANIFEST,
    REPORT,
    RUN,
    Manifest,
    encode_json,
    read_manifest,
)
from tokenmill.engine.storage.previous import Built


def commit(context: Context, totals: TokenizeTotals, manifest: Manifest, built: Built) -> Manifest:
    folders, format, previous = context.job.folders, Format.of(context.job), context.output.previous
    derived = {file.path: format.derived_from(folders.manifest_dir / file.path) for file in manifest.files}
    journal = prepare(previous, built, derived)
    context.notes[:0] = describe_changes(previous, journal)
    report = _make_report(context, totals, manifest, {path: staged_path(folders, path) for path in journal.moves})
    page = as_html(Path(folders.shown(folders.out)).name, report)
    for name, content in {REPORT: page.encode(), MANIFEST: encode_json(manifest)}.items():
        built.files[name].blocks = stage_bytes(folders, name, content).blocks
    stage_bytes(folders, RUN, encode_json(report.run))  # Every run rewrites it, so no checksum would last.
    if folders.remote_out:
        _upload(context, journal)
    context.output.commit(journal)
    context.cache.finish()
    return _publish(context, report)


def keep(context: Context, totals: TokenizeTotals) -> Manifest:
    for stage, count in context.output.previous.built.tasks.items():
        stats = context.runner.stats.setdefault(stage, StageStats())
        stats.cached = max(stats.cached, count - stats.computed)
    context.notes.append("Nothing has changed since the last build, so its files were kept.")
    report = _make_report(context, totals, read_manifest(context.job.folders.manifest_dir), {})
    context.output.write_run(encode_json(report.run))
    return _publish(context, report)


def postpone(context: Context, listings: list[Listing]) -> Manifest:
    """For when a file that the output holds is still being written."""
    manifest, run = read_manifest(context.job.folders.manifest_dir), _describe_run(context, listings)
    context.output.write_run(encode_json(run))
    for note in run["notes"]:
        context.reporter.warn(note)
    context.reporter.finish([f"Note: {note}" for note in run["notes"]])
    return manifest


def _upload(context: Context, journal: Journal) -> None:
    folders, destination = context.job.folders, context.output.destination

    def upload(component: bucket_folder.Component) -> Call[bucket_folder.Uploaded]:
        call = bucket_folder.upload_component.call(
            f"upload {component.path} from byte {component.start}", component, folders=folders
        )
        call.still_holds = lambda uploaded: destination.signature(component.name) == (uploaded.signature or "")
        return call

    components = list(bucket_folder.cut_into_components(folders, journal))
    context.reporter.begin("Uploading", sum(component.size for component in components))
    for component, uploaded in context.runner.map(components, upload):
        journal.moves[component.path].components[component.name] = uploaded.signature
        context.reporter.advance(component.size)


def _make_report(context: Context, totals: TokenizeTotals, manifest: Manifest, staged: dict[str, Path]) -> Report:
    run = _describe_build(context, totals, manifest)
    # The workers have loaded the tokenizers from their original folders already.
    pairs = zip(manifest.tokenizers, context.job.tokenizers, strict=True)
    originals = {record.folder: Path(tokenizer.folder) for record, tokenizer in pairs}
    build = FinishedBuild(context.job.folders.manifest_dir, manifest, staged | originals)
    return Report(manifest, run, context.runner.on_worker("compute", sample_rows, build))


def _publish(context: Context, report: Report) -> Manifest:
    context.reporter.publish(report)
    context.reporter.finish(summary_lines(report.manifest, report.run, context.job.folders))
    return report.manifest


def _describe_run(context: Context, listings: list[Listing]) -> dict[str, Any]:
    """The part of run.json that does not depend on what was built."""
    stats = context.runner.stats
    # Training and the corpus steps were added as they came, and all run before packing.
    stages = [*STAGES[:3], *(stage for stage in stats if stage not in STAGES), *STAGES[3:]]
    return {
        "format_version": FORMAT_VERSION,
        "flow_run": context.reporter.run_id,
        "directory": str(Path.cwd()),
        "seconds": round(context.seconds, 3),
        "workers": context.runner.workers,
        "stages": {stage: asdict(stats[stage]) | {"seconds": round(stats[stage].seconds, 3)} for stage in stages},
        "notes": [note for listing in listings for note in listing.notes] + context.notes,
    }


def _describe_build(context: Context, totals: TokenizeTotals, manifest: Manifest) -> dict[str, Any]:
    job, seconds = context.job, context.seconds
    return _describe_run(context, totals.listings) | {
        "engine": "+".join(dict.fromkeys(tokenizer.engine for tokenizer in job.tokenizers)),
        "guards": {"audited": totals.audited, "routed": totals.routed},
        "throughput": {
            "bytes_per_second": round(totals.size / seconds),
            "documents_per_second": round(manifest.documents.read / seconds),
            "tokens_per_second": round(manifest.tokens.written / seconds),
        },
        "eos": trainer.describe_eos(job),
        "usage": trainer.usage(job, manifest),
    }
