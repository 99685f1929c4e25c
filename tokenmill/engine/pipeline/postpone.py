"""End a run without building, because a file that the output holds is still being written."""

from prefect import get_run_logger

from tokenmill.engine.pipeline.context import Conductor
from tokenmill.engine.sources import Listing
from tokenmill.engine.storage.manifest import Manifest, encode_json, read_manifest
from tokenmill.tasks.artifacts import describe_progress


def postpone(conductor: Conductor, listings: list[Listing]) -> Manifest:
    home = conductor.job.folders.home
    manifest, run = read_manifest(home), describe_progress(conductor, listings)
    conductor.session.output.write_run(encode_json(run))
    for note in run["notes"]:
        get_run_logger().warning("%s", note)
    conductor.session.reporter.finish([f"Note: {note}" for note in run["notes"]])
    return manifest
