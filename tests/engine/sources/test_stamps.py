"""Which changes to a file are noticed, on file systems that keep their inode numbers and on those that do not."""

import os
from types import SimpleNamespace

import pytest

from tests.helpers.source_files import job_for, put
from tokenmill.engine.core import files
from tokenmill.engine.core.errors import StaleStateError
from tokenmill.engine.sources.from_recipe import download_settings
from tokenmill.engine.sources.listing.source import list_source
from tokenmill.engine.sources.opening import opened

FUSE, DISK = os.makedev(0, 4001), os.makedev(8, 4002)
MOUNTS = """\
29 1 8:4002 / / rw,relatime shared:1 - ext4 /dev/sda1 rw
61 29 0:4001 / /mnt/fuse\\040data rw,nosuid - fuse.gcsfuse bucket rw,user_id=0
"""


@pytest.fixture
def source(tmp_path):
    return put(tmp_path / "a.txt", "first")


@pytest.fixture
def seen_as(source, tmp_path, monkeypatch):
    """Have `stat` tell of the source as another host or mount would."""
    monkeypatch.setattr(files, "_MOUNTS", put(tmp_path / "mountinfo", MOUNTS), raising=False)
    real = os.stat

    def see(**changes):
        def stat(path, **options):
            status = real(path, **options)
            fields = {name: getattr(status, name) for name in dir(status) if name.startswith("st_")}
            return SimpleNamespace(**fields | changes) if str(path) == str(source) else status

        monkeypatch.setattr(os, "stat", stat)

    return see


def listed(source):
    job = job_for(source.parent / "out", source)
    return job, list_source(job, 0).files[0].sides[0]


def test_a_worker_reads_a_file_that_it_sees_under_another_inode_number(source, seen_as):
    job, file = listed(source)
    seen_as(st_ino=1)
    with opened(download_settings(job, 0), file) as stream:
        assert stream.read() == b"first"


def test_a_mounted_bucket_gives_the_same_stamps_on_every_host(source, seen_as):
    seen_as(st_dev=FUSE, st_ino=1)
    here = listed(source)[1]
    seen_as(st_dev=FUSE, st_ino=2)
    assert listed(source)[1] == here


def test_on_a_disk_another_file_of_the_same_size_and_times_is_told_apart(source, seen_as):
    seen_as(st_dev=DISK, st_ino=1)
    before = listed(source)[1]
    seen_as(st_dev=DISK, st_ino=2)
    assert listed(source)[1].signature != before.signature


@pytest.mark.parametrize("device", [FUSE, DISK])
@pytest.mark.parametrize("how", ["rewritten", "replaced", "removed"])
def test_a_change_that_keeps_the_size_and_the_mtime_is_noticed(how, device, source, seen_as):
    seen_as(st_dev=device)
    (job, file), before = listed(source), source.stat()
    while how != "removed" and source.stat().st_ctime_ns == before.st_ctime_ns:  # The clock moves in ticks.
        changed = put(source if how == "rewritten" else source.with_name("draft"), "other")
        os.utime(changed, ns=(before.st_atime_ns, before.st_mtime_ns))
        changed.replace(source)
    if how == "removed":
        source.unlink()
    with (
        pytest.raises(StaleStateError, match="changed while it was read"),
        opened(download_settings(job, 0), file) as stream,
    ):
        stream.read()
