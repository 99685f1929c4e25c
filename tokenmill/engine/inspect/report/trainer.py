"""What the summary tells a trainer's user: how documents end, and what to paste."""

from tokenmill.engine.formats.base import Format
from tokenmill.engine.recipe.job import Job
from tokenmill.engine.storage.manifest import Manifest

_COPY = "/path/to/copy"


def usage(job: Job, manifest: Manifest) -> str:
    folders, format = job.folders, Format.of(job)
    text = format.usage(manifest)
    scheme = folders.remote_out.partition("://")[0]
    if not scheme or scheme in format.buckets:
        return folders.shown(text)
    advice = f"# The trainer cannot read {scheme}://, so first copy {folders.remote_out} to a local folder."
    return f"{advice}\n{text.replace(str(folders.out), _COPY)}"


def describe_eos(job: Job) -> str | None:
    """None where documents have no EOS of tokenmill's choosing."""
    if not job.recipe.eos or job.recipe.chat or job.recipe.format_spec.holds_text:
        return None
    names = (
        f"{tokenizer.eos_name!r}, id {tokenizer.eos}" if tokenizer.eos_name else f"id {tokenizer.eos}"
        for tokenizer in job.tokenizers
    )
    return " and ".join(dict.fromkeys(names))
