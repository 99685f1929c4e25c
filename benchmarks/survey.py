"""Rows without a target: other texts, sources, formats and interfaces."""

import json
import sys
import threading
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from benchmarks.peers import CORES
from benchmarks.rows import BERT, GPT2, SMOLLM2, TOKENMILL, XLMR, Bench, Row, Timing


def _unraced(job: str, ours: Timing) -> Row:
    return Row(job, ours, "", "", "", "", met=True)


def texts(bench: Bench) -> Iterator[Row]:
    inputs = bench.inputs
    for name, path in {
        "English": inputs.text(400),
        "one-line documents": inputs.one_line_documents(400),
        "book-length documents": inputs.regrouped(400, 500),
        "source code": inputs.source_code(400),
        "a file for each document": inputs.small_files(400),
    }.items():
        yield _unraced(f"GPT-2, {name}", bench.build(path, "--tokenizer", GPT2))
    for label, tokenizer in {"GPT-2": GPT2, "XLM-R": XLMR}.items() if inputs.multilingual else ():
        yield _unraced(f"{label}, multilingual", bench.build(inputs.multilingual, "--tokenizer", tokenizer))


def interfaces(bench: Bench) -> Iterator[Row]:
    text, out, python = bench.inputs.text(400), str(bench.out), [sys.executable, "-c"]
    call = "import sys, tokenmill as t; t.build(t.Recipe(sources=sys.argv[1], tokenizer=sys.argv[2], out=sys.argv[3]))"
    drop_in = ["compat", "megatron", "--input", text, "--output-prefix", f"{out}/data", "--append-eod"]
    drop_in += ["--tokenizer-type", "HuggingFaceTokenizer", "--tokenizer-model", GPT2, "--workers", CORES]
    yield _unraced("`build()`", bench.time([*python, call, text, GPT2, out]))
    yield _unraced("`compat megatron`", bench.time([*TOKENMILL, *drop_in]))
    yield _unraced("`plan`", bench.time([*TOKENMILL, "plan", text, "--tokenizer", GPT2, "--out", out]))
    parquet = ["--format", "parquet", "--pack", "chunk", "--seq-len", 2048]
    yield _unraced("Parquet, chunk", bench.build(text, "--tokenizer", GPT2, *parquet))
    for format in ("nanogpt", "datatrove"):
        yield _unraced(format, built := bench.build(text, "--tokenizer", GPT2, "--format", format))
    epoch = (
        "import sys, tokenmill.loaders as l; sum(1 for _ in l.torch_loader(sys.argv[1], batch_size=8, seq_len=2048))"
    )
    for name, command in {
        "`verify`": [*TOKENMILL, "verify", out],
        "`show`": [*TOKENMILL, "show", out, 0],
        "A shuffled epoch of `torch_loader`": [*python, epoch, out],
    }.items():
        yield _unraced(name, replace(bench.time(command, keep=["out", "user-cache"]), size=built.size))


def others(bench: Bench) -> Iterator[Row]:
    inputs, out = bench.inputs, str(bench.out)
    text = inputs.text(400)
    yield _unraced("From CSV", bench.build(inputs.table(400), "--tokenizer", GPT2))
    files = partial(SimpleHTTPRequestHandler, directory=str(text.parent))
    with ThreadingHTTPServer(("127.0.0.1", 0), files) as server:
        server.handle_error = lambda *_: None  # Listing a URL hangs up after the headers.
        threading.Thread(target=server.serve_forever, daemon=True).start()
        timing = bench.build(f"http://127.0.0.1:{server.server_port}/{text.name}", "--tokenizer", GPT2)
        server.shutdown()
    yield _unraced("From a web server on loopback", replace(timing, size=text.stat().st_size))
    yield _unraced("SmolLM2", bench.build(text, "--tokenizer", SMOLLM2))
    yield _unraced("A SentencePiece BPE model", bench.build(text, "--tokenizer", str(inputs.sentencepiece_model())))

    recipe = bench.scratch / "served.yaml"
    recipe.write_text(json.dumps({"sources": str(text), "tokenizer": GPT2, "out": out, "settle": 0}))
    until_built = '"$@" & until [ -e "$0/manifest.json" ]; do kill -0 $! || exit; sleep 0.1; done; kill $!; wait; true'
    serve = [*TOKENMILL, "serve", str(recipe), "--cron", "* * * * * *", "--port", 0]
    timing = replace(bench.time(["sh", "-c", until_built, out, *serve]), size=text.stat().st_size)
    yield _unraced("`serve`, from its start through one scheduled run to its exit", timing)

    built = bench.build(text, "--tokenizer", BERT, "--format", "tfrecord", "--seq-len", 512)
    epoch = "import sys, tokenmill.loaders as l; sum(1 for _ in l.tf_dataset(sys.argv[1], batch_size=32))"
    timing = bench.time([sys.executable, "-c", epoch, out], keep=["out"])
    yield _unraced("A shuffled epoch of `tf_dataset`, over TFRecords", replace(timing, size=built.size))


GROUPS = {group.__name__: group for group in (texts, interfaces, others)}
