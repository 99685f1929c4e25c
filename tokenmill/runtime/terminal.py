"""What a build tells whoever started it."""

import sys
import time
from typing import Any

from tokenmill.engine.core.display import format_size, printable
from tokenmill.engine.pipeline.reporter import Reporter


class PlainLines(Reporter):
    _SECONDS_BETWEEN_LINES = 10

    def begin(self, activity: str, total: int | None = None) -> None:
        self._activity, self._total, self._done = activity, total, 0
        self._began = self._printed = time.monotonic()
        print(f"{activity} {format_size(total)}" if total else activity, file=sys.stderr, flush=True)

    def advance(self, size: int) -> None:
        self._done += size
        now = time.monotonic()
        if self._total and self._done and now - self._printed >= self._SECONDS_BETWEEN_LINES:
            self._printed = now
            rate = self._done / (now - self._began)
            left = max(self._total - self._done, 0) / rate
            line = f"{self._activity}: {self._done / self._total:.0%}, {format_size(rate)}/s, {left:,.0f} s left"
            print(line, file=sys.stderr, flush=True)

    def finish(self, summary: list[str]) -> None:
        self.close()
        print(printable("\n".join(summary)), flush=True)


class ProgressBar(PlainLines):
    def __init__(self) -> None:
        from rich import progress
        from rich.console import Console

        self._bar = progress.Progress(
            progress.SpinnerColumn(),
            progress.TextColumn("{task.description}"),
            progress.BarColumn(),
            progress.DownloadColumn(),
            progress.TransferSpeedColumn(),
            progress.TimeRemainingColumn(),
            console=Console(stderr=True),
            transient=True,
            refresh_per_second=4,
        )
        self._task: Any = None

    def begin(self, activity: str, total: int | None = None) -> None:
        if self._task is not None:
            self._bar.remove_task(self._task)
        self._task = self._bar.add_task(activity, total=total)
        self._bar.start()

    def advance(self, size: int) -> None:
        self._bar.advance(self._task, size)

    def close(self) -> None:
        self._bar.stop()


def terminal_reporter() -> Reporter:
    return ProgressBar() if sys.stderr.isatty() else PlainLines()
