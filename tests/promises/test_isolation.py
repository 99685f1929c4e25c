"""Builds that run at the same time keep out of each other's files and secrets."""

import fcntl
import functools
import http.server
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.helpers.builds import byte_ids, read_megatron, run_cli, sample_texts, wait_until, write_jsonl
from tests.helpers.layout import PRIVATE
from tokenmill import Recipe, TokenmillError, build
from tokenmill.engine.output import write
from tokenmill.engine.storage import lease
from tokenmill.runtime.workers.local import LocalWorkers


@pytest.fixture
def two_hosts(monkeypatch):
    """As on NFS with local_lock: both get their flock, and neither can see the other's process."""
    monkeypatch.setattr(fcntl, "flock", lambda *_: None)
    monkeypatch.setattr(lease.Owner, "is_alive", lambda _: None)
    monkeypatch.setattr(lease, "RENEWAL_SECONDS", 0.05)
    monkeypatch.setattr(lease, "EXPIRY_SECONDS", 1)


@pytest.mark.prefect
def test_a_build_that_wakes_up_cannot_write_into_its_successors_files(mill, tmp_path, two_hosts, monkeypatch):
    first, second = (write_jsonl(tmp_path / f"{seed}.jsonl", sample_texts(50, seed)) for seed in (0, 1))
    suspended, woken, written = threading.Event(), threading.Event(), threading.Event()
    write_at, renew = write.write_at, lease.FolderClaims.write

    def overlapping(descriptor, data, offset):
        if not suspended.is_set():
            suspended.set()
            woken.wait()
            write_at(descriptor, data, offset)
            written.set()
            return
        write_at(descriptor, data, offset)
        woken.set()
        written.wait()

    monkeypatch.setattr("tests.helpers.workers.InlineWorkers.computing", threading.Semaphore(4))
    monkeypatch.setattr(write, "write_at", overlapping)
    monkeypatch.setattr(lease.FolderClaims, "write", lambda *given, new: new and renew(*given, new=new))
    with ThreadPoolExecutor(1) as threads:
        sleeper = threads.submit(mill, first)
        wait_until(suspended.is_set)
        mill(second)
        with pytest.raises(TokenmillError, match="took over"):
            sleeper.result()
    assert read_megatron(tmp_path / "out") == byte_ids(sample_texts(50, 1))
    run_cli("verify", tmp_path / "out")


def test_a_build_that_loses_its_lease_stops_its_workers(prefect_url, tmp_path, two_hosts, monkeypatch):
    run = LocalWorkers.run

    def taken_over(self, *arguments):
        for claim in (tmp_path / "out" / PRIVATE).glob("lock.claim-*"):
            claim.unlink()
        wait_until(lambda: self.closed, 20)
        return run(self, *arguments)

    monkeypatch.setattr(LocalWorkers, "run", taken_over)
    with pytest.raises(TokenmillError, match="took over"):
        build(Recipe(sources=write_jsonl(tmp_path / "a.jsonl", ["A."]), tokenizer="bytes", out=tmp_path / "out"))
    assert not (tmp_path / "out" / "train").exists()


def test_two_builds_in_one_process_see_only_their_own_secrets(prefect_url, tmp_path, monkeypatch):
    from prefect.blocks.system import Secret

    both_open, seen, run = threading.Barrier(2), [], LocalWorkers.warm

    def meet(self, *arguments):
        both_open.wait(60)
        seen.append(os.environ.get("CORPUS"))
        return run(self, *arguments)

    def build_for(name):
        source = f"http://127.0.0.1:{server.server_port}/${{CORPUS}}.jsonl"
        build(Recipe(sources=source, secret=f"CORPUS=corpus-{name}", tokenizer="bytes", out=tmp_path / name))
        return read_megatron(tmp_path / name)

    for name in ("red", "blue"):
        write_jsonl(tmp_path / f"{name}.jsonl", [name])
        Secret(value=name).save(f"corpus-{name}", overwrite=True)
    monkeypatch.setattr(LocalWorkers, "warm", meet)
    files = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), files) as server, ThreadPoolExecutor(3) as threads:
        threads.submit(server.serve_forever)
        try:
            assert list(threads.map(build_for, ["red", "blue"])) == [byte_ids(["red"]), byte_ids(["blue"])]
        finally:
            server.shutdown()
    assert seen == [None, None]
    assert "CORPUS" not in os.environ
