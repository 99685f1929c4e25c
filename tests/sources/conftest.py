import pytest

from tests.sources.kit import job_for, read_all
from tests.sources.servers import serving


@pytest.fixture
def read(tmp_path):
    """`read(sources, **options)` gives the records that a build would tokenize, and the bad ones."""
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
