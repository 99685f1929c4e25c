"""The embedded server's SQLite file. Besides the history of runs, it holds the user's Secret blocks and schedules."""

import os
import sqlite3
import sys
from contextlib import closing
from pathlib import Path
from typing import Any, NoReturn

from tokenmill.runtime.prefect.watchdog import EXPLAINED


def query(path: Path, statement: str) -> list[Any]:
    """The first column of the result."""
    try:
        with closing(sqlite3.connect(path, timeout=60)) as database:
            return [row[0] for row in database.execute(statement)]
    except sqlite3.DatabaseError as error:
        exit_if_damaged(path, error)
        raise OSError(f"{path}: {error}") from None


def delete_if_empty(path: Path) -> None:
    """Prefect's migrations cannot go on from where they were cut short."""
    tables = query(path, "SELECT name FROM sqlite_master WHERE type = 'table' AND name != 'alembic_version'")
    if not any(query(path, f'SELECT 1 FROM "{table}" LIMIT 1') for table in tables):
        for suffix in ("-wal", "-shm", "-journal", ""):
            Path(f"{path}{suffix}").unlink(missing_ok=True)


def check_pages(path: Path) -> None:
    if query(path, "PRAGMA quick_check(1)") != ["ok"]:
        _exit_as_damaged(path)


def exit_if_damaged(path: Path, error: BaseException) -> None:
    """Prefect would answer 503, which its clients take for a busy server and retry for a minute."""
    if getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
        _exit_as_damaged(path)


def _exit_as_damaged(path: Path) -> NoReturn:
    message = (
        f"Prefect's database {path} is damaged. Move it elsewhere and run the same command again. The new one will "
        "lack the history of runs, your Secret blocks and the schedules that you added in the UI; built data and "
        "finished work are kept. The `.recover` command of sqlite3 may save some of the old one."
    )
    print(message, file=sys.stderr, flush=True)
    os._exit(EXPLAINED)
