import errno
import fcntl
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest

from tokenmill import TokenmillError
from tokenmill.engine.storage import lease
from tokenmill.engine.storage.lock import hold


@pytest.fixture(autouse=True)
def quick_leases(monkeypatch):
    monkeypatch.setattr(lease, "RENEWAL_SECONDS", 0.05)
    monkeypatch.setattr(lease, "EXPIRY_SECONDS", 1.5)


@pytest.fixture(params=[errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def without_flock(request, monkeypatch):
    def refuse(*_):
        raise OSError(request.param, os.strerror(request.param))

    monkeypatch.setattr(fcntl, "flock", refuse)


@pytest.fixture
def flock_for_one_host(monkeypatch):
    """As on NFS with local_lock, between two hosts: both get their flock."""
    monkeypatch.setattr(fcntl, "flock", lambda *_: None)
    monkeypatch.setattr(lease.Owner, "is_alive", lambda _: None)


def test_without_flock_a_folder_is_still_exclusive(tmp_path, without_flock):
    with hold(tmp_path / "lock", "out", wait=False), pytest.raises(TokenmillError, match="out is busy"):  # noqa: SIM117
        with hold(tmp_path / "lock", "out", wait=False):
            pass
    assert not list(tmp_path.iterdir())


def test_without_flock_a_killed_holder_is_replaced_without_waiting(tmp_path, without_flock, monkeypatch):
    monkeypatch.setattr(lease, "EXPIRY_SECONDS", 1e9)
    script = (
        "import os, pathlib; from tokenmill.engine.storage.lock import hold\n"
        "with hold(pathlib.Path('lock').absolute(), '', wait=False): os.kill(os.getpid(), 9)"
    )
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=False).returncode == -9
    with hold(tmp_path / "lock", "out", wait=False) as lock:
        lock.confirm()


def test_another_hosts_live_build_is_respected(tmp_path, flock_for_one_host):
    with hold(tmp_path / "lock", "out", wait=False), pytest.raises(TokenmillError, match="busy: process"):  # noqa: SIM117
        with hold(tmp_path / "lock", "out", wait=False):
            pass


@pytest.mark.parametrize("torn", [False, True])
def test_another_hosts_dead_claim_expires(tmp_path, torn):
    claim = lease.Claim(lease.Owner("node7", "boot", "", os.getpid(), 0), "token")
    (tmp_path / "lock.claim-1").write_bytes(b"" if torn else msgspec.json.encode(claim))
    with hold(tmp_path / "lock", "out", wait=False):
        assert [path.name for path in tmp_path.glob("*claim*")] == ["lock.claim-2"]


def test_a_holder_that_stood_still_learns_that_it_lost(tmp_path, flock_for_one_host, monkeypatch):
    monkeypatch.setattr(lease.Lease, "_keep_renewing", lambda _: None)
    with hold(tmp_path / "lock", "out", wait=False) as first, hold(tmp_path / "lock", "out", wait=False) as second:
        second.confirm()
        with pytest.raises(TokenmillError, match="took over"):
            first.confirm()


def test_contenders_without_flock_never_overlap(tmp_path, without_flock):
    inside, most = [], []

    def take_turns(_):
        for _ in range(4):
            with hold(tmp_path / "lock", "out", wait=True):
                inside.append(1)
                time.sleep(0.002)
                most.append(len(inside))
                inside.pop()

    list(ThreadPoolExecutor(6).map(take_turns, range(6)))
    assert most == [1] * 24
