"""Shows a run in Prefect's UI: its progress, its stages and its report."""

import threading
import time
from contextlib import suppress
from contextvars import copy_context
from typing import Any, cast
from uuid import UUID

import httpx
from prefect import artifacts, get_run_logger
from prefect.runtime import flow_run

from tokenmill.engine.inspect.report.content import Report
from tokenmill.engine.inspect.report.render import as_markdown
from tokenmill.engine.pipeline.reporter import Reporter
from tokenmill.engine.storage.manifest import Manifest

_SECONDS_BETWEEN_UPDATES = 3


class ArtifactReporter(Reporter):
    """Passes everything on to the terminal's reporter too."""

    def __init__(self, terminal: Reporter) -> None:
        self.run_id, self._terminal = flow_run.get_id(), terminal
        self._progress: _Progress | None = None

    def begin(self, activity: str, total: int | None = None) -> None:
        self._terminal.begin(activity, total)
        if self._progress:
            self._progress.finish()
        self._progress = _Progress(activity, total) if total else None

    def advance(self, size: int) -> None:
        self._terminal.advance(size)
        if progress := self._progress:
            progress.advance(size)

    def warn(self, message: str) -> None:
        get_run_logger().warning("%s", message)

    def publish(self, report: Report) -> None:
        if self._progress:
            self._progress.finish()
        for key, table in {"tokenmill-ledger": report.ledger, "tokenmill-sources": report.sources}.items():
            rows = [dict(zip(table.columns, row, strict=True)) for row in table.rows]
            artifacts.create_table_artifact(rows, key, table.title)
        artifacts.create_markdown_artifact(as_markdown(report), "tokenmill-report", "What the data set holds")
        title = "Tasks, documents, tokens and throughput by stage"
        artifacts.create_table_artifact(_stage_rows(report.manifest, report.run), "tokenmill-stages", title)

    def finish(self, summary: list[str]) -> None:
        self._terminal.finish(summary)


class _Progress:
    """Appears only if the activity lasts long enough to be watched."""

    def __init__(self, activity: str, total: int) -> None:
        self._activity, self._total, self._done = activity, total, 0
        self._updated, self._id = time.monotonic(), cast(UUID | None, None)
        # Tasks end in threads that know nothing of the flow run.
        self._flow, self._showing = copy_context(), threading.Lock()

    def advance(self, size: int) -> None:
        self._done += size
        if time.monotonic() - self._updated >= _SECONDS_BETWEEN_UPDATES and self._showing.acquire(blocking=False):
            try:
                self._flow.run(self._show, min(100.0, 100 * self._done / self._total))
            finally:
                self._updated = time.monotonic()
                self._showing.release()

    def finish(self) -> None:
        if self._id:
            self._show(100.0)

    def _show(self, percent: float) -> None:
        with suppress(httpx.HTTPError):  # The server may be back by the time that the build needs it.
            if self._id:
                artifacts.update_progress_artifact(self._id, percent)
            else:
                self._id = cast(UUID, artifacts.create_progress_artifact(percent, description=self._activity))


def _stage_rows(manifest: Manifest, run: dict[str, Any]) -> list[dict[str, Any]]:
    rows = [
        {"stage": stage, **stats, "MB/s": _rate(stats["bytes"], stats["seconds"])}
        for stage, stats in run["stages"].items()
    ]
    total = {name: sum(row[name] for row in rows) for name in ("computed", "cached")} | {
        "seconds": run["seconds"],
        "documents": manifest.documents.written,
        "tokens": manifest.tokens.written,
        "bytes": run["stages"]["tokenize"]["bytes"],
        "MB/s": _rate(run["throughput"]["bytes_per_second"], 1),
    }
    return [*rows, {"stage": "total", **total}]


def _rate(size: float, seconds: float) -> float | None:
    return round(size / seconds / 1e6, 1) if size and seconds else None
