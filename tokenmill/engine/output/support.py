"""The files that go beside the data: the tokenizer and the rejected records."""

from pathlib import Path

import msgspec
from msgspec import Struct

from tokenmill.engine.core.errors import StaleStateError
from tokenmill.engine.core.files import atomic_file, checksum, checksum_range, key_of
from tokenmill.engine.core.step import StepResult, step
from tokenmill.engine.encode.shard import rejects_in
from tokenmill.engine.output.staging import stage_bytes, staged_path
from tokenmill.engine.recipe.job import Job
from tokenmill.engine.storage import store
from tokenmill.engine.storage.manifest import REJECTS, FileRecord
from tokenmill.engine.storage.slices import DocSlice


class Rejecting(Struct):
    """A shard with bad records."""

    run: DocSlice
    names: list[str]
    """Of its files."""


class Staged(StepResult):
    records: list[FileRecord]


def tokenizer_folders(job: Job) -> dict[str, str]:
    """Each distinct tokenizer's name in the output folder, by its fingerprint."""
    fingerprints = dict.fromkeys(tokenizer.fingerprint for tokenizer in job.tokenizers)
    return dict(zip(fingerprints, ["tokenizer", "target_tokenizer"], strict=False))


@step("merge", scope="never")
def stage_support(job: Job, rejecting: list[Rejecting]) -> Staged:
    records = [_stage_rejects(job, rejecting)]
    folders = {tokenizer.fingerprint: Path(tokenizer.folder) for tokenizer in job.tokenizers}
    for fingerprint, name in tokenizer_folders(job).items():
        folder = folders[fingerprint]
        files = {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
        # The folder is named for its content, and the next pass mends it.
        if key_of({path: checksum(data) for path, data in files.items()}) != folder.name:
            raise StaleStateError(f"{folder} was damaged")
        if job.chat_template:
            # Whoever trains or serves with this folder must get the template that made the data.
            files = {path: data for path, data in files.items() if not path.startswith("additional_chat_templates/")}
            files["chat_template.jinja"] = job.chat_template.encode()
        records += [stage_bytes(job.folders, f"{name}/{path}", data) for path, data in sorted(files.items())]
    return Staged(records=records, size=sum(record.size for record in records))


def _stage_rejects(job: Job, rejecting: list[Rejecting]) -> FileRecord:
    path = staged_path(job.folders, REJECTS)
    with atomic_file(path, durable=True) as file:
        for shard in rejecting:
            for reject in rejects_in(store.Entry(job, shard.run.entry)):
                place = {"file": shard.names[reject.file], "line": shard.run.line + reject.line}
                file.write(msgspec.json.encode(place | {"reason": reject.problem, "record": reject.excerpt}) + b"\n")
    size = path.stat().st_size
    return FileRecord(REJECTS, size, [(size, checksum_range(path))])
