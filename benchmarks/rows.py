"""The rows of the benchmark: each times tokenmill beside something else, and compares the two with a target."""

import os
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from benchmarks.inputs import Inputs
from benchmarks.measure import measure, read_through
from benchmarks.peers import CORES

GPT2 = "openai-community/gpt2"
BERT = "google-bert/bert-base-cased"
XLMR = "FacebookAI/xlm-roberta-base"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
PEER_MB = 200
TOKENMILL = (sys.executable, "-m", "tokenmill")


@dataclass(frozen=True)
class Timing:
    size: int
    seconds: float
    peak: int

    @property
    def rate(self) -> float:
        return self.size / self.seconds / 1e6


@dataclass(frozen=True)
class Row:
    job: str
    ours: Timing
    against: str
    theirs: str
    result: str
    target: str
    met: bool
    tenth: Timing | None = None
    """The same job on a tenth of the input, to show that memory is flat."""


class Bench:
    def __init__(self, inputs: Inputs, scratch: Path, *, tenths: bool) -> None:
        self.inputs, self.scratch, self.tenths = inputs, scratch, tenths
        self.out = scratch / "out"
        hub_home = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "huggingface")
        inherited = {
            name: value for name, value in os.environ.items() if not name.startswith(("PREFECT_", "TOKENMILL_"))
        }
        self.environment = {"HF_HOME": str(hub_home), **inherited} | {
            "XDG_CACHE_HOME": str(scratch / "user-cache"),
            "PREFECT_HOME": str(scratch / "prefect"),
            "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
            "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
            "DO_NOT_TRACK": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
        }

    def time(self, command: Sequence[object], *, keep: Sequence[str] = ()) -> Timing:
        """Run a command with an empty output folder and no probe verdicts, unless told to `keep` them."""
        for name in {"out", "user-cache"}.difference(keep):
            shutil.rmtree(self.scratch / name, ignore_errors=True)
        paths = [word for word in command if isinstance(word, Path)]
        read_through(paths)
        size = sum(file.stat().st_size for path in paths for file in (path.iterdir() if path.is_dir() else [path]))
        measured = measure(command, self.environment)
        return Timing(size, measured.seconds, measured.peak)

    def build(self, *arguments: object, keep: Sequence[str] = ()) -> Timing:
        return self.time([*TOKENMILL, "build", *arguments, "--out", str(self.out)], keep=keep)

    def peer(self, name: str, *arguments: object) -> Timing:
        return self.time([sys.executable, "-m", "benchmarks.peers", name, str(self.out), *arguments])

    def race(
        self,
        job: str,
        source: Callable[[float], Sequence[object]],
        megabytes: int,
        against: str,
        peer: Timing,
        target: float,
    ) -> Row:
        """`source` gives build's arguments for an input of a size."""
        tenth = self.build(*source(megabytes // 10)) if self.tenths else None
        return faster(job, self.build(*source(megabytes)), against, peer, target, tenth)

    def text(self, *options: object) -> Callable[[float], Sequence[object]]:
        return lambda megabytes: [self.inputs.text(megabytes), *options]


def faster(job: str, ours: Timing, against: str, peer: Timing, target: float, tenth: Timing | None = None) -> Row:
    ratio = ours.rate / peer.rate
    theirs = f"{peer.rate:,.1f} MB/s, {peer.peak / 1e9:.1f} GB"
    return Row(
        job,
        ours,
        against,
        theirs,
        f"{ratio:.2f}x" if ratio < 3 else f"{ratio:.1f}x",
        f"{target:g}x",
        ratio >= target,
        tenth,
    )


def slower(job: str, ours: Timing, against: str, base: Timing, limit: float, tenth: Timing | None = None) -> Row:
    ratio = ours.seconds / base.seconds
    return Row(
        job,
        ours,
        against,
        f"{base.seconds:.1f} s",
        f"{ratio:.2f}x the time",
        f"at most {limit:g}x",
        ratio <= limit,
        tenth,
    )


def later(job: str, ours: Timing, against: str, base: float, limit: float) -> Row:
    extra = ours.seconds - base
    return Row(job, ours, against, f"{base:.1f} s", f"{extra:+.2f} s", f"at most +{limit:g} s", extra <= limit)


def gpt2(bench: Bench) -> Iterator[Row]:
    datatrove = bench.peer("datatrove", bench.inputs.text_in_pieces(PEER_MB, CORES), GPT2)
    bare = bench.peer("bare_gigatoken", bench.inputs.text(2000), GPT2)
    source = bench.text("--tokenizer", GPT2)
    row = bench.race("Megatron, GPT-2", source, 10_000, "datatrove", datatrove, 50)
    yield row
    yield faster(row.job, row.ours, "bare gigatoken script", bare, 1)
    again = bench.build(*source(10_000), keep=["out", "user-cache"])
    yield later("The same again, unchanged", again, "empty flow", _empty_flow(bench), 1.5)


def _empty_flow(bench: Bench) -> float:
    """The better of two runs, since the first may create Prefect's database."""
    command = [sys.executable, "-m", "benchmarks.peers", "empty_flow", str(bench.scratch / "empty")]
    return min(bench.time(command, keep=["out", "user-cache"]).seconds for _ in range(2))


def other_tokenizer(label: str, tokenizer: str, bench: Bench) -> Iterator[Row]:
    peer = bench.peer("encode_pool", bench.inputs.text(PEER_MB), tokenizer)
    yield bench.race(f"Megatron, {label}", bench.text("--tokenizer", tokenizer), 2000, "`encode` in a pool", peer, 12)


def arrow(bench: Bench) -> Iterator[Row]:
    peer = bench.peer("datasets_blocks", bench.inputs.text(PEER_MB), GPT2, 2048)
    for packing in ("concat", "best-fit"):
        source = bench.text("--tokenizer", GPT2, "--format", "arrow", "--pack", packing, "--seq-len", 2048)
        yield bench.race(f"Arrow, GPT-2, {packing}", source, 2000, "`datasets.map`", peer, 25)


def tfrecord(bench: Bench) -> Iterator[Row]:
    peer = bench.peer("tfrecord_pool", bench.inputs.text(PEER_MB), BERT, 512)
    source = bench.text("--tokenizer", BERT, "--format", "tfrecord", "--seq-len", 512)
    yield bench.race("TFRecords, BERT", source, 2000, "Punkt and `TFRecordWriter` in a pool", peer, 12)


def sentences(bench: Bench) -> Iterator[Row]:
    peer = bench.peer("punkt_pool", bench.inputs.text(PEER_MB))
    yield bench.race("Sentence shards", bench.text("--format", "sentences"), 2000, "Punkt in a pool", peer, 7)


def translation(bench: Bench) -> Iterator[Row]:
    model = str(bench.inputs.sentencepiece_model())
    peer = bench.peer("sentencepiece_pool", *bench.inputs.parallel(PEER_MB), model, 8192)

    def source(megabytes: float) -> list[object]:
        left, right = bench.inputs.parallel(megabytes)
        return [left, "--target", right, "--tokenizer", model, "--format", "nemo-tar", "--tokens-in-batch", 8192]

    yield bench.race("Translation tars", source, 2000, "SentencePiece in a pool", peer, 4)


def chat(bench: Bench) -> Iterator[Row]:
    peer = bench.peer("datasets_chat", bench.inputs.conversations(PEER_MB), SMOLLM2)
    options = ["--chat", "--tokenizer", SMOLLM2, "--format", "arrow", "--pack", "best-fit", "--seq-len", 2048]
    yield bench.race(
        "Packed conversations, SmolLM2",
        lambda size: [bench.inputs.conversations(size), *options],
        2000,
        "`datasets.map`",
        peer,
        8,
    )


def shapes(bench: Bench) -> Iterator[Row]:
    inputs = bench.inputs
    plain = bench.build(inputs.text(2000), "--tokenizer", GPT2)
    for name, path, limit in [
        ("Parquet", inputs.parquet(2000), 1.3),
        ("zstd", inputs.compressed(2000, "zst"), 1.3),
        ("gzip", inputs.compressed(2000, "gz"), 2),
    ]:
        ours = replace(bench.build(path, "--tokenizer", GPT2), size=plain.size)
        yield slower(f"Megatron, GPT-2, from {name}", ours, "plain JSON Lines", plain, limit)


def shuffle(bench: Bench) -> Iterator[Row]:
    source = bench.text("--tokenizer", GPT2, "--shuffle", "--dedup")
    plain = bench.build(bench.inputs.text(4000), "--tokenizer", GPT2)
    tenth = bench.build(*source(400)) if bench.tenths else None
    yield slower("Megatron, GPT-2, shuffle and dedup", bench.build(*source(4000)), "neither", plain, 1.5, tenth)


def small(bench: Bench) -> Iterator[Row]:
    empty = _empty_flow(bench)
    arguments = [bench.inputs.text(1), "--tokenizer", GPT2]
    yield later("A small build, new tokenizer", bench.build(*arguments), "empty flow", empty, 1.5)
    yield later(
        "A small build, known tokenizer", bench.build(*arguments, keep=["user-cache"]), "empty flow", empty, 1.5
    )
    yield later("`--help`", bench.time([*TOKENMILL, "build", "--help"]), "nothing", 0, 0.5)
    mistake = [
        "sh",
        "-c",
        '! "$@"',
        "-",
        *TOKENMILL,
        "build",
        "missing.jsonl",
        "--tokenizer",
        GPT2,
        "--out",
        str(bench.out),
    ]
    yield later("A mistake in the arguments", bench.time(mistake), "nothing", 0, 0.5)


GROUPS: dict[str, Callable[[Bench], Iterator[Row]]] = {
    "gpt2": gpt2,
    "xlm-r": partial(other_tokenizer, "XLM-R", XLMR),
    "bert": partial(other_tokenizer, "BERT", BERT),
    **{group.__name__: group for group in (arrow, tfrecord, sentences, translation, chat, shapes, shuffle, small)},
}
