"""Tell of a run: in run.json, in Prefect's artifacts and in the terminal."""

import time
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, cast
from uuid import UUID

import httpx
from prefect.artifacts import create_progress_artifact, create_table_artifact, update_progress_artifact
from prefect.runtime import flow_run

from tokenmill.engine.inspect.report import trainer
from tokenmill.engine.pipeline.context import Context
from tokenmill.engine.pipeline.totals import TokenizeTotals
from tokenmill.engine.sources import Listing
from tokenmill.engine.storage.manifest import FORMAT_VERSION, Manifest
from tokenmill.runtime.summary import summary_lines

_SECONDS_BETWEEN_UPDATES = 3


class ProgressArtifact:
    """Appears only in a run that lasts long enough to be watched."""

    def __init__(self, total: int) -> None:
        self._total, self._done = max(total, 1), 0
        self._updated = time.monotonic()
        self._id: UUID | None = None

    def advance(self, size: int) -> None:
        self._done += size
        if time.monotonic() - self._updated >= _SECONDS_BETWEEN_UPDATES:
            self._updated = time.monotonic()
            self._show(min(100.0, 100 * self._done / self._total))

    def finish(self) -> None:
        if self._id:
            self._show(100.0)

    def _show(self, percent: float) -> None:
        with suppress(httpx.HTTPError):  # The server may be back by the time that the build needs it.
            if self._id:
                update_progress_artifact(self._id, percent)
            else:
                self._id = cast(UUID, create_progress_artifact(percent, description="Input tokenized"))


def describe_progress(context: Context, listings: list[Listing]) -> dict[str, Any]:
    """The part of run.json that does not depend on what was built."""
    return {
        "format_version": FORMAT_VERSION,
        "flow_run": flow_run.get_id(),
        "directory": str(Path.cwd()),
        "seconds": round(context.seconds, 3),
        "workers": context.session.workers.count,
        "stages": {
            stage: asdict(figures) | {"seconds": round(figures.seconds, 3)} for stage, figures in context.stages.items()
        },
        "notes": [note for listing in listings for note in listing.notes] + context.notes,
    }


def describe_run(context: Context, totals: TokenizeTotals, manifest: Manifest) -> dict[str, Any]:
    job, seconds = context.job, context.seconds
    return describe_progress(context, totals.listings) | {
        "engine": "+".join(dict.fromkeys(tokenizer.engine for tokenizer in job.tokenizers)),
        "guards": {"audited": totals.audited, "routed": totals.routed},
        "throughput": {
            "bytes_per_second": round(totals.size / seconds),
            "documents_per_second": round(manifest["documents"]["read"] / seconds),
            "tokens_per_second": round(manifest["tokens"]["written"] / seconds),
        },
        "eos": trainer.describe_eos(job),
        "usage": trainer.usage(job, manifest),
    }


def publish(context: Context, manifest: Manifest, run: dict[str, Any]) -> None:
    rows = [
        {"stage": stage, **figures, "MB/s": _rate(figures["bytes"], figures["seconds"])}
        for stage, figures in run["stages"].items()
    ]
    total = {name: sum(row[name] for row in rows) for name in ("computed", "cached")} | {
        "seconds": run["seconds"],
        "documents": manifest["documents"]["written"],
        "tokens": manifest["tokens"]["written"],
        "bytes": run["stages"]["tokenize"]["bytes"],
        "MB/s": _rate(run["throughput"]["bytes_per_second"], 1),
    }
    create_table_artifact(
        [*rows, {"stage": "total", **total}],
        "tokenmill-stages",
        "Tasks, documents, tokens and throughput by stage",
    )
    context.session.reporter.finish(summary_lines(manifest, run, context.job.folders))


def _rate(size: float, seconds: float) -> float | None:
    return round(size / seconds / 1e6, 1) if size and seconds else None
