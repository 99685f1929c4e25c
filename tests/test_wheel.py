"""An installed wheel gives the same bytes from a terminal, a form, a schedule and a cluster."""

import os

from tests.helpers.builds import data_files, wait_until
from tests.helpers.installing import install
from tests.helpers.processes import api_of
from tools.machine import Cluster

RECIPE = {"tokenizer": "bytes", "format": "parquet", "seq_len": 256, "shuffle": True, "validation": 0.1}


def test_every_way_of_running_gives_the_same_bytes(machine, tmp_path):
    programs = install(tmp_path / "install")
    machine.environment.pop("PYTHONPATH", None)
    installed = {"command": [programs / "tokenmill"]}
    where = machine.run("-c", "import tokenmill.flows as flows; print(flows.__file__)", command=[programs / "python"])
    assert where.startswith(str(programs.parent))
    os.utime(tmp_path / "a.jsonl", (0, 0))
    (tmp_path / "r.yaml").write_text(str(RECIPE | {"sources": ["a.jsonl"], "out": "schedule"}))

    machine.run("build", "--recipe", "r.yaml", "--out", "terminal", **installed)

    with Cluster(tmp_path / "nodes", programs / "python") as cluster:
        cluster.join()
        on_cluster = ("--cluster", cluster.address, "--shard-size", "20kB")
        machine.run("build", "--recipe", "r.yaml", "--out", "cluster", *on_cluster, **installed)

    with machine.start("ui", "--port", 0, **installed) as ui:
        api = api_of(ui)
        server = {"PREFECT_API_URL": api.url, "PREFECT_API_AUTH_STRING": api.password}
        with machine.start("serve", "r.yaml", "--cron", "* * * * * */10", **installed, **server) as served:
            api.wait_for(api.start("any-recipe", recipe=RECIPE | {"sources": ["a.jsonl"], "out": "form"}), "COMPLETED")
            wait_until((tmp_path / "schedule" / "manifest.json").exists)
            served.terminate()
            served.communicate()
        ui.terminate()
        ui.communicate()

    expected = data_files(tmp_path / "terminal")
    assert expected and all(data_files(tmp_path / way) == expected for way in ("cluster", "form", "schedule"))
