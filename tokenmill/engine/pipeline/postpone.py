"""End a run without building, because a file that the output holds is still being written."""

from prefect import get_run_logger

from tokenmill.engine.pipeline.context import Context
from tokenmill.engine.sources import Listing
from tokenmill.engine.storage.manifest import Manifest, encode_json, read_manifest
from tokenmill.tasks.artifacts import describe_progress


def postpone(context: Context, listings: list[Listing]) -> Manifest:
    home = context.job.folders.manifest_dir
    manifest, run = read_manifest(home), describe_progress(context, listings)
    context.session.output.write_run(encode_json(run))
    for note in run["notes"]:
        get_run_logger().warning("%s", note)
    context.session.reporter.finish([f"Note: {note}" for note in run["notes"]])
    return manifest
