"""All that tokenmill uses of Prefect's private parts, each with a contract test.

The server's modules are imported where they are used, since a build's own process has no time for them.
"""

import asyncio
import queue
from concurrent.futures import wait
from contextlib import suppress
from typing import Any, cast
from uuid import UUID
from weakref import WeakValueDictionary

from prefect.context import FlowRunContext
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from prefect.task_runners import ThreadPoolTaskRunner
from starlette.websockets import WebSocket, WebSocketDisconnect

INTERNAL_LOGGER = "prefect._internal"
"""It has a console handler of its own."""
EVENTS_PER_WRITE = 300
_SECONDS_BETWEEN_WRITES = 2


def forget_cancel_events(runner: ThreadPoolTaskRunner[Any]) -> None:
    """Let each task's event go when the task ends. Prefect keeps them all, at 1.3 kB each."""
    runner._cancel_events = cast(Any, WeakValueDictionary())


def forget_result(context: FlowRunContext, task_run: UUID) -> None:
    """Prefect keeps 0.8 kB of each task, in case a later one takes its result as an argument. Ours never do."""
    context.run_results.clear()
    context.task_run_assets.pop(task_run, None)


def flush_senders() -> None:
    """Send the events and logs that are queued. Prefect starts new senders when it needs them."""
    services = list(cast(Any, EventsWorker)._instances.values())
    senders: list[Any] = [service for service in services if isinstance(service, EventsWorker | APILogWorker)]
    for sender, stopped in [(sender, sender._drain()) for sender in senders]:
        queued = sender._queue.qsize()
        while not wait([stopped], timeout=4).done:
            before, queued = queued, sender._queue.qsize()
            if before - queued < 3:
                # Its server is gone, and it would try every item for seconds before it let the process end.
                with suppress(queue.Empty):
                    while True:
                        sender._queue.get_nowait()
                sender._queue.put(None)
                break


async def migrate() -> None:
    from prefect.server.database import provide_database_interface

    interface = provide_database_interface()
    await interface.create_db()
    await (await interface.engine()).dispose()


class Recording:
    """Records task runs in place of Prefect's services: in batches, yet always before anyone asks about them.

    Prefect's recorder writes a batch once a second at best, and every build would wait for that at its end.
    """

    def __init__(self, app: Any) -> None:
        self._app = app
        self._events: list[Any] = []
        self._writing = asyncio.Lock()
        self._timer: asyncio.Task[None] | None = None

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] == "websocket" and scope["path"] == "/api/events/in":
            self._timer = self._timer or asyncio.create_task(self._keep_writing())
            await self._listen(WebSocket(scope, receive, send))
            return
        if scope["path"].startswith("/api/task_runs/"):
            await self._write()
        await self._app(scope, receive, send)

    async def _listen(self, websocket: WebSocket) -> None:
        from prefect.server.events.schemas.events import Event
        from prefect.server.utilities.subscriptions import accept_prefect_socket

        with suppress(WebSocketDisconnect):
            if await accept_prefect_socket(websocket):
                async for text in websocket.iter_text():
                    event = Event.model_validate_json(text)
                    if event.event.startswith("prefect.task-run") and event.resource.get("prefect.orchestration"):
                        self._events.append(event.receive())
                    if len(self._events) >= EVENTS_PER_WRITE:
                        await self._write()

    async def _keep_writing(self) -> None:
        while True:
            await asyncio.sleep(_SECONDS_BETWEEN_WRITES)
            await self._write()

    async def _write(self) -> None:
        from prefect.server.services.task_run_recorder import record_bulk_task_run_events

        async with self._writing:
            while batch := self._events[:EVENTS_PER_WRITE]:
                try:
                    await record_bulk_task_run_events(batch)
                except Exception:  # A full disk, say. The next write tries again.
                    return
                del self._events[: len(batch)]
