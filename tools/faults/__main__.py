"""Inject seeded faults into builds, and check that none loses or changes anything.

    python -m tools.faults --count 200 --seed 1

A trial replaces one finished build by another while a fault strikes. The folder must then hold the old build,
the new one, or a commit in mid-air; and the same recipe, run again, must give the bytes of a clean build.
Every third trial keeps its manifest on a second file system.
"""

import argparse
import gc
import gzip
import importlib
import json
import os
import pkgutil
import random
import shutil
import socket
import string
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from unittest import mock

import tokenmill.engine
from tokenmill import Recipe
from tokenmill.engine.recipe.job import CACHE_FOLDER, PRIVATE_FOLDER
from tokenmill.runtime.prefect.watchdog import NO_TELEMETRY
from tools.faults import kinds
from tools.faults.forked import Plan, run_build

RECIPES = {
    "megatron": {"validation": 0.2},
    "arrow": {"format": "arrow", "seq_len": 128, "shuffle": True},
    "parquet": {"format": "parquet", "pack": "best-fit", "seq_len": 256, "dedup": True},
    "tfrecord": {"format": "tfrecord", "seq_len": 64, "tokenizer": "wordpiece/tokenizer.json"},
    "nemo-tar": {"format": "nemo-tar", "target": "reply", "tokens_in_batch": 8192},
    "sentences": {"format": "sentences", "test": 0.2},
    "nanogpt": {"format": "nanogpt", "shuffle": True},
    "datatrove": {"format": "datatrove"},
}
_OF_ONE_RUN = ("run.json", "report.html")


class Site:
    """One format's output folder, which goes back and forth between two builds."""

    def __init__(self, format, remote, second_disk, listener):
        self.format, self.remote, self.listener = format, remote, listener
        self.out = Path(f"{format}-{'remote' if remote else 'local'}{'-apart' if second_disk else ''}").resolve()
        self.manifest_dir = second_disk / self.out.name if second_disk else self.out
        self.private = self.manifest_dir / PRIVATE_FOLDER
        self.cache = self.private / "cache" / CACHE_FOLDER
        self.hang_ups, self.afterwards = [], None
        self.clean = []
        for self.version in (0, 1):
            for folder in (self.out, self.manifest_dir):
                shutil.rmtree(folder, ignore_errors=True)
            ending = self.build(Plan())
            assert ending.how == "built", ending.how
            self.clean.append(self.contents())
        self.steps = ending.steps

    @property
    def staging(self):
        return {*self.private.glob("staging*"), *(self.out / PRIVATE_FOLDER).glob("staging*")}

    def build(self, plan):
        root = f"http://127.0.0.1:{self.listener.getsockname()[1]}/" if self.remote else ""
        sources = [f"{root}{self.version}{ending}" for ending in (".jsonl", ".jsonl.gz")]
        options = {"tokenizer": "bytes", "files": 2 + self.version} | RECIPES[self.format]
        recipe = Recipe(
            sources=sources, out=self.out, manifest_dir=self.manifest_dir, workers=2, shard_size="12kB", **options
        )

        def prepare():
            if self.remote:
                kinds.serve_files(self.listener, Path.cwd(), self.hang_ups)
            plan.prepare()

        return run_build(recipe, replace(plan, prepare=prepare))

    def contents(self):
        return {
            str(path.relative_to(folder)): path.read_bytes()
            for folder in (self.out, self.manifest_dir)
            for path in folder.rglob("*")
            if path.is_file() and PRIVATE_FOLDER not in path.parts and path.name not in _OF_ONE_RUN
        }

    def wrong_files(self):
        return sorted({name for name, _ in self.contents().items() ^ self.clean[self.version].items()})

    def trial(self, kind, rng):
        """Returns how the build that met the fault ended, or None if it finished before the fault's step."""
        self.version = 1 - self.version
        for folder in ("store", "records", "downloads"):
            shutil.rmtree(self.cache / folder, ignore_errors=True)
        plan = kind(rng, self)
        ending = self.build(replace(plan, at=min(plan.at, rng.randrange(self.steps[plan.side] * 11 // 10))))
        if self.afterwards:
            self.afterwards()
        self.hang_ups, self.afterwards = [], None

        assert not ending.how.startswith("crashed"), ending.how
        assert ending.how == "built" or kind not in kinds.MUST_BE_SURVIVED, ending.how
        found = self.contents()
        if ending.how == "built":
            assert not self.wrong_files(), f"it succeeded, but got these wrong: {self.wrong_files()}"
        elif "manifest.json" in found:
            assert found in self.clean, f"the folder has a manifest, but neither build: {self.wrong_files()}"
        else:
            assert (self.private / "journal").exists(), "the old build is gone, and no commit is under way"
        again = self.build(Plan())
        assert again.how == "built", f"the second try: {again.how}"
        assert not self.wrong_files(), f"the second try got these wrong: {self.wrong_files()}"
        return ending.how if ending.struck else None


def make_texts(count, seed):
    rng = random.Random(seed)
    words = ["".join(rng.choices(string.ascii_lowercase, k=rng.randint(2, 9))) for _ in range(500)]

    def sentence():
        return " ".join(rng.choices(words, k=rng.randint(4, 20))).capitalize() + "."

    return [" ".join(sentence() for _ in range(rng.randint(2, 12))) for _ in range(count)]


def make_inputs():
    from tokenizers import Tokenizer, models, pre_tokenizers, processors, trainers

    for version in (0, 1):
        texts = make_texts(70, version)
        lines = [json.dumps({"text": text, "reply": text.upper()[:200]}) + "\n" for text in texts + texts[:5]]
        Path(f"{version}.jsonl").write_text("".join(lines[:45]))
        Path(f"{version}.jsonl.gz").write_bytes(gzip.compress("".join(lines[45:]).encode()))
    tokenizer = Tokenizer(models.WordPiece(unk_token="[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    specials = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    tokenizer.train_from_iterator(texts, trainers.WordPieceTrainer(special_tokens=specials, show_progress=False))
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    Path("wordpiece").mkdir()
    tokenizer.save("wordpiece/tokenizer.json")


def import_everything():
    """So that no forked process has to."""
    import numpy as np

    from tokenmill.engine.core.arrays import gather

    for module in pkgutil.walk_packages(tokenmill.engine.__path__, "tokenmill.engine."):
        importlib.import_module(module.name)
    for name in ("tokenmill.flows.build", "tokenmill.runtime.prefect.client", "pyarrow.parquet"):
        importlib.import_module(name)
    gather(np.zeros(1, "<u2"), np.zeros(1, np.int64), np.ones(1, np.int64))
    gc.freeze()


def shrink_windows_and_waits():
    """`patch` fails on a name that is gone, where an assignment would silently do nothing."""
    mock.patch("tokenmill.engine.packing.windows.WINDOW_COST", 30_000).start()
    mock.patch("tokenmill.tasks.runner.RETRY_DELAYS", [0.01] * 4).start()


@contextmanager
def prefect_server():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        code = "import socket, sys, threading; from tokenmill.runtime.prefect.embedded import serve; "
        code += "serve(socket.socket(fileno=int(sys.argv[1])), threading.Lock(), ui=False)"
        command = [sys.executable, "-c", code, str(listener.fileno())]
        with subprocess.Popen(command, pass_fds=[listener.fileno()]) as server:
            try:
                yield f"http://127.0.0.1:{listener.getsockname()[1]}/api"
            finally:
                server.kill()


def run_trials(numbers, seed, formats, second_disk):
    sites, endings, failures = {}, Counter(), 0
    listener = socket.create_server(("127.0.0.1", 0))
    for number in numbers:
        # The three counts have no common factor, so every fault meets every format on one disk and on two.
        kind, format = kinds.KINDS[number % len(kinds.KINDS)], formats[number % len(formats)]
        key = format, kind is kinds.connection_dropped, second_disk if number % 3 == 2 else None
        rng = random.Random(f"{seed}-{number}")
        try:
            site = sites[key] = sites.get(key) or Site(*key, listener)
            while not (how := site.trial(kind, rng)):
                pass
        except AssertionError as error:
            how, failures = f"FAILED: {error}", failures + 1
            sites.pop(key, None)
        endings[kind.__name__, how.partition(":")[0]] += 1
        print(f"{number:4} {kind.__name__:19} {format:10} {how if 'FAILED' in how else how[:90]}", flush=True)
    for (kind, how), count in sorted(endings.items()):
        print(f"{count:4} {kind}: {how}")
    print(f"{len(numbers)} faults, {failures} failed")
    return failures


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--first", type=int, default=0, help="the number of the first trial, to repeat or split a run")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--format", action="append", choices=RECIPES, help="repeatable; by default all")
    parser.add_argument("--second-disk", default="/dev/shm", help="a folder on another file system than $TMPDIR")
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory(prefix="faults-") as folder,
        tempfile.TemporaryDirectory(prefix="faults-", dir=options.second_disk) as apart,
    ):
        os.chdir(folder)
        os.environ.pop("PREFECT_API_URL", None)
        os.environ.pop("TOKENMILL_CACHE", None)
        os.environ.update(NO_TELEMETRY, PREFECT_HOME=f"{folder}/prefect", TOKENIZERS_PARALLELISM="false")
        with prefect_server() as url:
            make_inputs()
            import_everything()
            os.environ["PREFECT_API_URL"] = url  # Only now, so that a build can do without it.
            shrink_windows_and_waits()
            numbers = range(options.first, options.first + options.count)
            sys.exit(bool(run_trials(numbers, options.seed, options.format or list(RECIPES), Path(apart))))


main()
