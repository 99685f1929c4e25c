"""Build from many tiny shards, and print the flow's memory on the way and what a task costs.

python -m tools.many_shards --shards 10000
"""

import argparse
import json
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from tokenmill.engine.recipe.job import CACHE_FOLDER, PRIVATE_FOLDER
from tools.machine import Cluster, Machine

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("--shards", type=int, default=10_000)
parser.add_argument("--cluster", action="store_true", help="on a Dask cluster with two workers")
options = parser.parse_args()
shards = options.shards

with tempfile.TemporaryDirectory(prefix="shards-") as folder, ExitStack() as stack:
    machine, where = Machine(Path(folder)), ["--out", "out", "--shard-size", "1kB"]
    if options.cluster:
        cluster = stack.enter_context(Cluster(machine.folder / "nodes"))
        where += ["--cluster", cluster.address]
        for _ in range(2):
            cluster.join()
    texts = (f"Document {number}. " + "word " * 250 for number in range(shards))
    (machine.folder / "a.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    (machine.folder / "small.txt").write_text("One document.")
    store = machine.folder / "out" / PRIVATE_FOLDER / "cache" / CACHE_FOLDER / "store"
    machine.run("build", "small.txt", "--tokenizer", "bytes", "--out", "small")  # Makes the database.
    before, seconds, peak, tenths = sum(machine.states("task_run").values()), {}, 0, 0
    with machine.start("build", "a.jsonl", "--tokenizer", "bytes", *where) as build:
        flow = psutil.Process(build.pid)
        while build.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, memory := flow.memory_info().rss)
                for process in (flow, *flow.children()):
                    role = (
                        "flow" if process is flow else "server" if "watchdog" in str(process.cmdline()) else "workers"
                    )
                    seconds.setdefault(role, {})[process.pid] = sum(process.cpu_times()[:2])
                if (stored := len(list(store.glob("*/[!.]*")))) * 10 // shards > tenths:
                    tenths = stored * 10 // shards
                    print(f"{stored:7,} shards stored: {memory / 1e6:.0f} MB in the flow's process", flush=True)
            time.sleep(1)
        assert build.returncode == 0, build.stderr.read()
    stages = json.loads(Path(folder, "out", "run.json").read_text())["stages"].values()
    tasks = sum(stage["computed"] + stage["cached"] for stage in stages)
    print(
        f"Peak {peak / 1e6:.0f} MB. {tasks:,} tasks ran, {machine.states('task_run')['COMPLETED'] - before:,} recorded."
    )
    if options.cluster:
        seconds["scheduler"] = {0: sum(psutil.Process(cluster.scheduler.pid).cpu_times()[:2])}
    for role, by_process in seconds.items():
        print(f"{role}: {1000 * sum(by_process.values()) / tasks:.1f} ms of CPU a task")
