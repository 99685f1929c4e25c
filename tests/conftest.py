import os
import subprocess
import sys
import tempfile
import threading
import urllib.request
from contextlib import nullcontext, suppress
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support import free_port, wait_until

# Prefect reads its settings at import, so they are in place before any test module loads.
_HOME = tempfile.TemporaryDirectory(prefix="tokenmill-tests-")
_SERVER_URL = os.environ.get("TOKENMILL_TEST_SERVER") or f"http://127.0.0.1:{free_port()}/api"
os.environ.pop("TOKENMILL_CACHE", None)
# Tokenizers come from the user's Hub cache, but each run probes engines afresh, once for all of its processes.
os.environ.setdefault("HF_HOME", str(Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "huggingface")))
os.environ["XDG_CACHE_HOME"] = os.environ.setdefault("TOKENMILL_TEST_USER_CACHE", _HOME.name)
os.environ.update(
    PREFECT_HOME=_HOME.name,
    PREFECT_API_URL=_SERVER_URL,
    PREFECT_SERVER_ANALYTICS_ENABLED="false",
    PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY="false",
    DO_NOT_TRACK="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ACCESS_KEY_ID="test-key",
    AWS_SECRET_ACCESS_KEY="test-secret",
    TF_CPP_MIN_LOG_LEVEL="3",
)
settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")


def _server_is_up():
    with suppress(OSError), urllib.request.urlopen(f"{_SERVER_URL}/health"):
        return True


@pytest.fixture(scope="session")
def prefect_url():
    """A real Prefect server that the tests share: their own, or the one at $TOKENMILL_TEST_SERVER."""
    if _server_is_up():
        yield _SERVER_URL
        return
    port = _SERVER_URL.rpartition(":")[2].removesuffix("/api")
    program = (
        "import socket, threading; from tokenmill.runtime.prefect.embedded import serve\n"
        f"serve(socket.create_server(('127.0.0.1', {port})), threading.Lock(), ui=False)"
    )
    with subprocess.Popen([sys.executable, "-c", program]) as server:
        try:
            wait_until(_server_is_up)
            yield _SERVER_URL
        finally:
            server.kill()


class InlineWorkers:
    """Does a worker's part in the test's own process, which saves starting processes and lets tests patch it."""

    _computing = threading.Lock()

    def __init__(self, count, environment=None):
        self.count = count or 2

    def run(self, lane, work, *arguments):
        with self._computing if lane == "compute" else nullcontext():
            return work(*arguments)

    def warm(self, most, work, *arguments):
        pass

    def close(self):
        pass


@pytest.fixture
def mill(request, tmp_path, monkeypatch):
    """`mill(sources, **options)` builds into tmp_path/"out" and returns the manifest.

    It runs the real drivers inline, or the real flow in a test that is marked `prefect` or uses its server.
    """
    from tokenmill import Recipe, build
    from tokenmill.engine.pipeline.build import run_build
    from tokenmill.engine.pipeline.context import open_context
    from tokenmill.engine.pipeline.reporter import Reporter

    through_prefect = request.node.get_closest_marker("prefect") or "prefect_url" in request.fixturenames
    if through_prefect:
        request.getfixturevalue("prefect_url")
        monkeypatch.setattr("tokenmill.runtime.session.LocalWorkers", InlineWorkers)

    def run(sources, **options):
        recipe = Recipe(sources=sources, **{"tokenizer": "bytes", "out": tmp_path / "out", **options})
        if through_prefect:
            return build(recipe)
        with open_context(recipe, Reporter()) as context:
            return run_build(context)

    return run


@pytest.fixture
def small_windows(monkeypatch):
    """Make a few hundred documents span many windows."""
    monkeypatch.setattr("tokenmill.engine.packing.windows.WINDOW_WEIGHT", 30_000)


@pytest.fixture
def tiny_piles(monkeypatch):
    """Make a few hundred documents need several levels of merging."""

    def shrink():
        monkeypatch.setattr("tokenmill.engine.shaping.external_sort.FAN_IN", 3)
        monkeypatch.setattr("tokenmill.engine.shaping.external_sort._INDEX_STEP", 7)
        monkeypatch.setattr("tokenmill.engine.shaping.dedup.CAPACITY", 100)
        monkeypatch.setattr("tokenmill.engine.shaping.sample.CAPACITY", 300)
        monkeypatch.setattr("tokenmill.engine.shaping.shuffle.CAPACITY", 20_000)
        monkeypatch.setattr("tokenmill.engine.shaping.shuffle._TOKENS_PER_CHUNK", 500)
        monkeypatch.setattr("tokenmill.engine.shaping.interleave.CAPACITY", 30_000)

    return shrink
