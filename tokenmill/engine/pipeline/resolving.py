"""Give a job its tokenizers, and refuse at once what they rule out."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from tokenmill.engine.encode.chat import with_template
from tokenmill.engine.formats import format_of
from tokenmill.engine.output.support import tokenizer_folders
from tokenmill.engine.recipe.job import Job
from tokenmill.engine.tokenizers import Tokenizer


def with_tokenizers(job: Job, tokenizers: tuple[Tokenizer, ...], notes: list[str]) -> Job:
    job = replace(job, tokenizers=tokenizers)
    notes += dict.fromkeys(note for tokenizer in tokenizers for note in tokenizer.notes)
    format_of(job)  # Refuses ids that the format cannot hold.
    return with_template(job) if job.recipe.chat else job


def tokenizer_paths(job: Job) -> Iterator[str]:
    """Where the tokenizers' files will lie, from the output's home."""
    names = tokenizer_folders(job)
    for tokenizer in job.tokenizers:
        folder, name = Path(tokenizer.folder), names[tokenizer.fingerprint]
        yield from (f"{name}/{path.relative_to(folder)}" for path in sorted(folder.rglob("*")) if path.is_file())
        if job.chat_template:
            yield f"{name}/chat_template.jinja"
