"""The day that a template prints: the folder's first, so that its data is the same on every later day."""

from contextlib import suppress
from datetime import date

from tokenmill.engine.core.disk import read_checked
from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.core.files import encode_checked, write_atomically
from tokenmill.engine.recipe.job import Folders
from tokenmill.engine.storage.manifest import read_manifest

_RECORD = "chat-date"


def date_of(folders: Folders) -> date:
    """That of the finished build, or else of an unfinished one, or else today."""
    with suppress(TokenmillError, KeyError, TypeError, ValueError):
        return date.fromisoformat(read_manifest(folders.manifest_dir).recipe["chat_date"])
    with suppress(OSError, TypeError):
        return date.fromisoformat(read_checked(folders.private / _RECORD, str))
    return date.today()


def keep_date(folders: Folders, day: date) -> None:
    write_atomically(folders.private / _RECORD, encode_checked(day.isoformat()).encode(), durable=True)
