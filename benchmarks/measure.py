"""Time a whole command, and find the peak memory of its largest process."""

import os
import select
import subprocess
import tempfile
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from tokenmill.engine.core.files import checksum_range


@dataclass(frozen=True)
class Measured:
    seconds: float
    peak: int
    """Resident bytes."""


def read_through(paths: Iterable[Path]) -> None:
    """Put inputs in the page cache, so that no side pays for the disk because it ran first."""
    for path in paths:
        for file in path.iterdir() if path.is_dir() else [path]:
            checksum_range(file)


def _high_water_mark(pid: int) -> int:
    with suppress(OSError):
        for line in Path(f"/proc/{pid}/status").read_text().splitlines():
            if line.startswith("VmHWM"):
                return int(line.split()[1]) * 1024
    return 0


def measure(command: Sequence[object], environment: Mapping[str, str]) -> Measured:
    os.sync()
    peak = 0
    with tempfile.TemporaryFile("w+") as log:
        began = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log, env=environment)
        exited = os.pidfd_open(process.pid)
        while not select.select([exited], [], [], 0.2)[0]:
            with suppress(psutil.Error):
                family = [process.pid, *(child.pid for child in psutil.Process(process.pid).children(recursive=True))]
                peak = max(peak, *map(_high_water_mark, family))
        seconds = time.perf_counter() - began
        os.close(exited)
        if process.wait():
            log.seek(0)
            raise RuntimeError(f"{' '.join(map(str, command))} failed:\n{log.read()[-3000:]}")
    return Measured(seconds, peak)
