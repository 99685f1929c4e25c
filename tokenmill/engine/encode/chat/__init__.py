"""Conversations: read a record, render it, find its replies, and find their tokens."""

from dataclasses import replace
from pathlib import Path

from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.recipe.job import Job

_LARGEST_TEMPLATE = 1 << 20


def with_template(job: Job) -> Job:
    """Fix what a job's conversations are rendered with for the whole build, or refuse it before any work."""
    from tokenmill.engine.encode.chat.dates import date_of
    from tokenmill.engine.encode.chat.renderer import renderer_of

    if job.recipe.chat_template:
        job = replace(job, chat_template=_read_template(Path(job.recipe.chat_template).expanduser()))
    if renderer_of(job).prints_date and job.recipe.chat_date is None:
        job = replace(job, recipe=job.recipe.model_copy(update={"chat_date": date_of(job.folders)}))
    return job


def _read_template(path: Path) -> str:
    if not path.is_file():
        raise TokenmillError(f"There is no file at --chat-template {str(path)[:200]}. Check the path.")
    if not 0 < path.stat().st_size <= _LARGEST_TEMPLATE:
        raise TokenmillError(f"{path} is empty or over 1 MB, so it is no chat template. Check --chat-template.")
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise TokenmillError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
