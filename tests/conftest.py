import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
import urllib.request
from contextlib import closing, suppress
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, settings

from tests.helpers.builds import sample_texts, wait_until, write_jsonl
from tests.helpers.http_servers import serving
from tests.helpers.processes import Machine
from tools.machine import free_port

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
# A shell's background job ignores Ctrl-C, and the builds that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")

# Their tests are marked `quick` unless they use Prefect or are marked `hub`.
_QUICK_FOLDERS = [
    Path(__file__).parent / name
    for name in ("compatibility", "engine/recipe", "engine/sharding", "engine/shaping", "engine/packing")
]


def _in_quick_folder(path):
    return any(map(path.is_relative_to, _QUICK_FOLDERS))


def _uses_prefect(test):
    return bool(test.get_closest_marker("prefect")) or "prefect_url" in test.fixturenames


@pytest.hookimpl(tryfirst=True)  # Before -m selects.
def pytest_collection_modifyitems(items):
    for test in items:
        if _in_quick_folder(test.path) and not _uses_prefect(test) and not test.get_closest_marker("hub"):
            test.add_marker("quick")


def pytest_ignore_collect(collection_path, config):
    """Importing the other tests would take a good part of the quick run's minute."""
    if config.option.markexpr == "quick" and collection_path.name.startswith("test_"):
        return None if _in_quick_folder(collection_path) else True
    return None


def pytest_sessionfinish(session):
    """In CI a skipped test is a failed one, or a missing server or browser would go unnoticed."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("CI") == "true" and reporter and reporter.stats.get("skipped"):
        reporter.write_line("\nNo test may be skipped when CI=true.", red=True)
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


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


@pytest.fixture(autouse=True)
def _server_for_commands(request):
    """A command that a test starts reports to the server too. Only the quick tests are sure to start none."""
    if not request.node.get_closest_marker("quick"):
        request.getfixturevalue("prefect_url")


@pytest.fixture
def inline_workers(prefect_url, monkeypatch):
    """Builds through Prefect do their workers' part in this process."""
    from tests.helpers.workers import InlineWorkers

    monkeypatch.setattr("tokenmill.runtime.session.LocalWorkers", InlineWorkers)


@pytest.fixture
def worker_processes(prefect_url, monkeypatch):
    """`mill` uses real worker processes, and the test fails unless two of them had work at the same time."""
    from tokenmill.runtime.workers.local import LocalWorkers

    ask, busy, counts = LocalWorkers.ask, [], [0]

    def counting(workers, lane, request):
        busy.append(lane)
        counts.append(busy.count("compute"))
        try:
            return ask(workers, lane, request)
        finally:
            busy.remove(lane)

    monkeypatch.setattr(LocalWorkers, "ask", counting)
    yield
    assert max(counts) > 1, "no two tasks ran at once"


@pytest.fixture
def mill(request, tmp_path):
    """`mill(sources, **options)` builds into tmp_path/"out" and returns the manifest.

    It runs the real drivers inline, or the real flow in a test that is marked `prefect` or uses its server.
    """
    from tests.helpers.workers import build_inline
    from tokenmill import Recipe, build

    through_prefect = _uses_prefect(request.node)
    if through_prefect and "worker_processes" not in request.fixturenames:
        request.getfixturevalue("inline_workers")

    def run(sources, **options):
        recipe = Recipe(sources=sources, **{"tokenizer": "bytes", "out": tmp_path / "out", **options})
        return build(recipe) if through_prefect else build_inline(recipe)

    return run


@pytest.fixture
def small_windows(monkeypatch):
    """Make a few hundred documents span many windows."""
    monkeypatch.setattr("tokenmill.engine.packing.windows.WINDOW_COST", 30_000)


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


@pytest.fixture
def cli():
    """Run a command in this process. With --json among the arguments, `.json` is what it printed."""
    from tokenmill.cli import tokenmill

    def run(*arguments, status=0):
        result = CliRunner().invoke(tokenmill, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        result.json = json.loads(result.stdout) if "--json" in arguments else None
        return result

    return run


@pytest.fixture
def corpus(tmp_path):
    return write_jsonl(tmp_path / "corpus.jsonl", sample_texts(120))


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture(scope="session")
def first_builds(tmp_path_factory):
    """Three builds that started at the same moment on a fresh home."""
    machine = Machine(tmp_path_factory.mktemp("fresh"))
    write_jsonl(machine.folder / "a.jsonl", sample_texts(300))
    builds = [
        machine.start("build", "a.jsonl", "--tokenizer", "bytes", "--out", out, "--shard-size", "5kB", "--workers", 1)
        for out in "xyz"
    ]
    return machine, [(*build.communicate(), build.returncode) for build in builds]


@pytest.fixture
def machine(tmp_path, first_builds):
    """With a.jsonl, and with an empty database, which is quicker to copy than to make."""
    machine = Machine(tmp_path)
    shutil.copytree(first_builds[0].home, machine.home)
    shutil.copy(first_builds[0].folder / "a.jsonl", tmp_path)
    with closing(sqlite3.connect(machine.database)) as database:
        database.executescript("PRAGMA foreign_keys = ON; DELETE FROM flow_run")
    yield machine
    machine.switch_off()


@pytest.fixture
def read(tmp_path):
    """`read(sources, **options)` gives the records that a build would tokenize, and the bad ones."""
    from tests.helpers.source_files import job_for, read_all

    return lambda source, **options: read_all(job_for(tmp_path / "out", source, **{"on_bad_record": "skip", **options}))


@pytest.fixture(params=[None, 200], ids=["whole", "cut"])
def read_any(read, request):
    """The same, once with files as they are and once in tiny shards."""
    return lambda source, **options: read(source, shard_size=request.param, **options)


@pytest.fixture
def no_waiting(monkeypatch):
    """Retry at once. Returns the list of the waits that were asked for."""
    waits = []
    monkeypatch.setattr("tokenmill.engine.core.retries.sleep", waits.append)
    return waits


@pytest.fixture
def web():
    with serving() as server:
        yield server


@pytest.fixture
def punkt(tmp_path, monkeypatch):
    """An English Punkt model, installed where NLTK looks, whose one abbreviation tells it from any other."""
    import nltk
    from nltk.tokenize.punkt import PunktParameters, PunktSentenceTokenizer, save_punkt_params

    parameters = PunktParameters()
    parameters.abbrev_types.add("zq")
    folder = tmp_path / "nltk_data/tokenizers/punkt_tab/english"
    folder.mkdir(parents=True)
    monkeypatch.setenv("NLTK_DATA", str(tmp_path / "nltk_data"))
    monkeypatch.setattr(nltk.data, "path", [str(tmp_path / "nltk_data")])
    save_punkt_params(parameters, str(folder))
    return PunktSentenceTokenizer(parameters)
