import shutil
import sqlite3
from contextlib import closing

import pytest

from tests.production.processes import Machine
from tests.support import sample_texts, write_jsonl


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
