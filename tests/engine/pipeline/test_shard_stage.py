"""Several files are under way at once, and their shards come out in order."""

import gzip
import threading
from contextlib import closing, contextmanager

import pytest

from tests.helpers.source_files import job_for, jsonl, put, rows_of
from tokenmill.engine import filters, sources
from tokenmill.engine.core.runner import InlineRunner
from tokenmill.engine.pipeline import context as contexts
from tokenmill.engine.pipeline.download import download_call, list_sources
from tokenmill.engine.pipeline.reporter import Reporter
from tokenmill.engine.pipeline.shard import shard
from tokenmill.engine.sharding.groups import uncut_shards
from tokenmill.engine.sources.listing.source import list_source


class WatchedRunner(InlineRunner):
    workers = 16

    def __init__(self, pin):
        super().__init__(pin)
        self.started = []

    def _submit(self, call, finish):
        self.started.append(call)
        super()._submit(call, finish)


@pytest.fixture
def stage(out, monkeypatch):
    monkeypatch.setattr(contexts, "InlineRunner", WatchedRunner)

    @contextmanager
    def opened(source, **options):
        with (
            contexts.open_context(job_for(out, source, **options).recipe, Reporter()) as context,
            closing(shard(context, list_sources(context))) as shards,
        ):
            yield context.runner, shards

    return opened


def texts_of(piece):
    texts = [text for records in filters.read(piece) for text in records.columns[0]]
    sources.release(piece)
    return texts


def test_the_first_shard_comes_while_a_later_download_hangs(stage, web):
    web.files |= {f"/{name}.txt": name.encode() for name in "abc"}
    released = threading.Event()

    def hold_the_second(request):
        if request.path == "/b.txt" and not request.headers.get("Range"):
            released.wait(60)

    web.refuse = hold_the_second
    with stage([f"{web.url}/{name}.txt" for name in "abc"]) as (runner, shards):
        assert texts_of(next(shards)) == ["a"]
        assert runner.stats["shard"].computed <= 2
        released.set()
        assert list(map(texts_of, shards)) == [["b"], ["c"]]


def test_few_files_and_fewer_feeders_are_ahead_of_the_reader(stage, tmp_path):
    texts = [[f"text {line} of file {file}" for line in range(40)] for file in range(40)]
    for number, lines in enumerate(texts):
        put(tmp_path / "in" / f"{number:02d}.jsonl.gz", gzip.compress(jsonl(rows_of(lines))))
    read = []
    with stage(tmp_path / "in", shard_size=500) as (runner, shards):
        for piece in shards:
            read += texts_of(piece)
            for call in list(runner.started):
                ahead = call.arguments[1].first_file - piece.first_file
                assert ahead < (4 if call.step.lane == "io" else runner.workers + 2)
    assert read == [text for lines in texts for text in lines]


def test_a_download_is_keyed_by_url_and_checksum_but_not_by_credentials_or_folders(web, tmp_path):
    web.files |= dict.fromkeys(["/a.txt", "/b.txt"], b"the same")

    def key(path, out="out", **options):
        job = job_for(tmp_path / out, [{"path": path, **options}])
        return download_call(next(uncut_shards(job, 0, list_source(job, 0)))).key

    url = f"{web.url}/a.txt"
    assert key(url) == key(url.replace("://", "://user:password@")) == key(url, out="other")
    assert len({key(url), key(f"{web.url}/b.txt"), key(f"{url}?v=2"), key(url, sha256="0" * 64)}) == 4
