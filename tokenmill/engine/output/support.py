"""The files that go beside the data: the tokenizer and the rejected records."""

from collections.abc import Iterable
from pathlib import Path

import msgspec
from msgspec import Struct

from tokenmill.engine.core.errors import StaleStateError
from tokenmill.engine.core.files import atomic_file, checksum, checksum_range, key_of
from tokenmill.engine.core.step import StepResult, step
from tokenmill.engine.core.tokenizer import Tokenizer
from tokenmill.engine.encode.shard import rejects_in
from tokenmill.engine.output.staging import stage_bytes, staged_path
from tokenmill.engine.storage import store
from tokenmill.engine.storage.manifest import REJECTS, FileRecord
from tokenmill.engine.storage.slices import DocSlice
from tokenmill.engine.storage.store import StoreSettings


class SupportSettings(StoreSettings, frozen=True):
    tokenizers: tuple[Tokenizer, ...]
    chat_template: str


class Rejecting(Struct):
    """A shard with bad records."""

    doc_slice: DocSlice
    names: list[str]
    """Of its files."""


class Staged(StepResult):
    records: list[FileRecord]


def tokenizer_folders(tokenizers: Iterable[Tokenizer]) -> dict[str, str]:
    """Each distinct tokenizer's name in the output folder, by its fingerprint."""
    fingerprints = dict.fromkeys(tokenizer.fingerprint for tokenizer in tokenizers)
    return dict(zip(fingerprints, ["tokenizer", "target_tokenizer"], strict=False))


@step("merge", scope="never")
def stage_support(settings: SupportSettings, rejecting: list[Rejecting]) -> Staged:
    records = [_stage_rejects(settings, rejecting)]
    folders = {tokenizer.fingerprint: Path(tokenizer.folder) for tokenizer in settings.tokenizers}
    for fingerprint, name in tokenizer_folders(settings.tokenizers).items():
        folder = folders[fingerprint]
        files = {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
        # The folder is named for its content, and the next pass mends it.
        if key_of({path: checksum(data) for path, data in files.items()}) != folder.name:
            raise StaleStateError(f"{folder} was damaged")
        if settings.chat_template:
            # Whoever trains or serves with this folder must get the template that made the data.
            files = {path: data for path, data in files.items() if not path.startswith("additional_chat_templates/")}
            files["chat_template.jinja"] = settings.chat_template.encode()
        records += [stage_bytes(settings.folders, f"{name}/{path}", data) for path, data in sorted(files.items())]
    return Staged(records=records, size=sum(record.size for record in records))


def _stage_rejects(settings: SupportSettings, rejecting: list[Rejecting]) -> FileRecord:
    path = staged_path(settings.folders, REJECTS)
    with atomic_file(path, durable=True) as file:
        for shard in rejecting:
            for reject in rejects_in(store.Entry(settings, shard.doc_slice.entry)):
                origin = {"file": shard.names[reject.file], "line": shard.doc_slice.line + reject.line}
                file.write(msgspec.json.encode(origin | {"reason": reject.problem, "record": reject.excerpt}) + b"\n")
    size = path.stat().st_size
    return FileRecord(REJECTS, size, [(size, checksum_range(path))])
