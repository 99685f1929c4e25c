"""Builds on a real Dask scheduler with worker processes."""

import gzip
import os
import shutil
import signal
import subprocess

import pytest

from tests.helpers.builds import data_files, sample_texts, wait_until, write_jsonl
from tests.helpers.processes import stored_shards
from tools.machine import Cluster

BUILD = ("build", "--tokenizer", "bytes", "--shard-size", "2kB")


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path / "nodes") as cluster:
        yield cluster


@pytest.fixture
def build(machine, cluster, prefect_url):
    """The arguments of a build on the cluster."""
    machine.environment["PREFECT_API_URL"] = prefect_url
    return (*BUILD, "a.jsonl", "--out", "out", "--cluster", cluster.address)


def test_workers_may_die_and_join(machine, cluster, build):
    # One thread is all there is, and the compressed file's feeder waits for it to tokenize.
    write_jsonl(machine.folder / "b.jsonl", sample_texts(60, 1))
    (machine.folder / "b.jsonl.gz").write_bytes(gzip.compress((machine.folder / "b.jsonl").read_bytes()))
    out, first = machine.folder / "out", cluster.join()
    with machine.start(*build, "b.jsonl.gz") as running:
        wait_until(lambda: stored_shards(out) >= 5 or running.poll() is not None)
        assert not machine.workers()
        first.kill()
        cluster.join()
        done = stored_shards(out)
        wait_until(lambda: stored_shards(out) >= done + 5 or running.poll() is not None)
        cluster.nodes.workers()[0].kill()
        _, errors = running.communicate()
    assert running.returncode == 0 and "Traceback" not in errors, errors
    wait_until(lambda: not cluster.nodes.workers(), 30)
    machine.run("build", "a.jsonl", "b.jsonl", "--tokenizer", "bytes", "--out", "local")
    assert data_files(out) == data_files(machine.folder / "local")


@pytest.mark.parametrize("victim", ["build", "scheduler"])
def test_nothing_works_on_for_a_lost_build_or_scheduler(machine, cluster, build, victim):
    cluster.join()
    with machine.start(*build) as running:
        wait_until(lambda: stored_shards(machine.folder / "out") >= 5 or running.poll() is not None)
        os.kill((running if victim == "build" else cluster.scheduler).pid, signal.SIGKILL)
        _, errors = running.communicate()
    assert victim == "build" or ("Lost the Dask scheduler" in errors and "Traceback" not in errors), errors
    wait_until(lambda: not cluster.nodes.workers(), 60)


@pytest.mark.parametrize("library", ["tokenmill", "tokenizers"])
def test_a_worker_with_another_version_is_reported_before_any_work(machine, cluster, build, tmp_path, library):
    (record := tmp_path / "site" / f"{library}-9.9.dist-info").mkdir(parents=True)
    (record / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {library}\nVersion: 9.9\n")
    cluster.join(PYTHONPATH=str(record.parent))
    said = machine.run(*build, status=1)
    assert f"it has {library} 9.9" in said and len(said.splitlines()) == 1
    assert not (machine.folder / "out").exists()


def test_a_worker_without_the_shared_storage_is_reported_before_any_work(machine, cluster, build):
    (disk := machine.folder / "disk").mkdir()
    own_disk = ["unshare", "--map-root-user", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', str(disk)]
    if not shutil.which("unshare") or subprocess.run([*own_disk, "true"], capture_output=True, check=False).returncode:
        pytest.skip("needs mount namespaces")
    cluster.join(own_disk)
    assert f"does not share {disk}/cache" in machine.run(*build, "--cache-dir", "disk/cache", status=1)
