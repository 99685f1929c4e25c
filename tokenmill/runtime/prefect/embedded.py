"""The embedded Prefect server: Prefect's own API and database, with only the services that its use needs."""

import asyncio
import gc
import os
import socket
import threading
from contextlib import nullcontext
from pathlib import Path

import prefect
import uvicorn
import xxhash
from prefect.context import refresh_global_settings_context
from prefect.settings import get_current_settings
from sqlalchemy import Engine
from sqlalchemy.event import listen

from tokenmill.engine.storage.lock import hold
from tokenmill.runtime.prefect import database
from tokenmill.runtime.prefect.flow_runs import host_folder
from tokenmill.runtime.prefect.internals import EVENTS_PER_WRITE, Recording, migrate

# SQLite keeps this number in the file, so that migrations are checked once for each release of Prefect.
_SCHEMA_MARK = xxhash.xxh32_intdigest(prefect.__version__.encode()) >> 1


def serve(listener: socket.socket, unstoppable: threading.Lock, *, ui: bool) -> None:
    """Serve until the process ends, which it must not do while `unstoppable` is held."""
    url = _database_url()
    settings = {"PREFECT_SERVER_DATABASE_CONNECTION_URL": url}
    if ui:
        settings |= {
            "PREFECT_UI_API_URL": "/api",
            "PREFECT_SERVER_UI_ENABLED": "true",
            # Prefect would copy its pages into site-packages, which may be read-only.
            "PREFECT_UI_STATIC_DIRECTORY": str(host_folder() / "ui"),
            "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
            "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": f"http://127.0.0.1:{listener.getsockname()[1]}",
            "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE": str(EVENTS_PER_WRITE),
            "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",  # Rounded down, and 0 is a busy loop.
            "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_BATCH_SIZE": str(EVENTS_PER_WRITE),
        }
    os.environ.update(settings)
    refresh_global_settings_context()
    with hold(host_folder() / "lock", "Prefect's database", wait=True):
        _prepare_database(url, unstoppable, thorough=ui)
    from prefect.server.api.server import create_app

    app = create_app() if ui else Recording(create_app(ephemeral=True, webserver_only=True))
    gc.freeze()
    gc.enable()
    config = uvicorn.Config(app, lifespan="on" if ui else "off", log_config=None, timeout_keep_alive=60)
    uvicorn.Server(config).run([listener])


def _database_url() -> str:
    settings = get_current_settings()
    configured = settings.server.database.connection_url
    url = configured.get_secret_value() if configured else ""
    # SQLite cannot be shared between hosts, and a home folder often is.
    return _sqlite_url(_own_database()) if url in ("", _sqlite_url(settings.home / "prefect.db")) else url


def _own_database() -> Path:
    return host_folder() / "prefect.db"


def _sqlite_url(path: Path) -> str:
    return f"sqlite+aiosqlite:///{path}"


def _prepare_database(url: str, unstoppable: threading.Lock, *, thorough: bool) -> None:
    """Bring the database's tables up to date. To be `thorough` is to read all of it, which a build has no time for."""
    path = _own_database()
    if url != _sqlite_url(path):
        if get_current_settings().server.database.migrate_on_start:
            with unstoppable:
                asyncio.run(migrate())
        return
    listen(Engine, "handle_error", lambda failed: database.exit_if_damaged(path, failed.original_exception))
    if thorough:
        database.check_pages(path)
    (mark,) = database.query(path, "PRAGMA user_version")
    if mark == _SCHEMA_MARK:
        return
    if not mark:  # It is new, or its making was cut short, or the user restored it from a dump.
        database.delete_if_empty(path)
    with unstoppable if path.exists() else nullcontext():
        asyncio.run(migrate())
        database.query(path, f"PRAGMA user_version = {_SCHEMA_MARK}")
