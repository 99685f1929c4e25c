"""What the summary tells a trainer's user: how documents end, and what to paste."""

import msgspec

from tokenmill.engine.core.files import key_of
from tokenmill.engine.formats import blend, format_of
from tokenmill.engine.recipe.job import Job
from tokenmill.engine.storage.manifest import Manifest

_COPY = "/path/to/copy"


def usage(job: Job, manifest: Manifest) -> str:
    folders, format, fingerprint = job.folders, format_of(job), key_of(msgspec.to_builtins(manifest.files))
    paths = {
        split: [(folders.manifest_dir / path).resolve() for part in described.parts for path in part.files]
        for split, described in manifest.splits.items()
    }
    separate = job.recipe.separate_sources
    text = blend.usage(job, manifest.splits, fingerprint) if separate else format.usage(paths, fingerprint)
    scheme = folders.remote_out.partition("://")[0]
    if not scheme or scheme in format.buckets:
        return folders.shown(text)
    advice = f"# The trainer cannot read {scheme}://, so first copy {folders.remote_out} to a local folder."
    return f"{advice}\n{text.replace(str(folders.out), _COPY)}"


def describe_eos(job: Job) -> str | None:
    """None where documents have no EOS of tokenmill's choosing."""
    if not job.recipe.eos or job.recipe.chat or job.recipe.format == "sentences":
        return None
    names = (
        f"{tokenizer.eos_name!r}, id {tokenizer.eos}" if tokenizer.eos_name else f"id {tokenizer.eos}"
        for tokenizer in job.tokenizers
    )
    return " and ".join(dict.fromkeys(names))
