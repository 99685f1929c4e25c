"""Writers of every input format, and a reader of the shards that a build's own drivers cut."""

import bz2
import csv
import gzip
import io
import json
import lzma
import sys
from collections import Counter
from contextlib import closing
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.parquet as pq
from msgspec import structs

from tokenmill.engine import filters, sources
from tokenmill.engine.filters.blank import ClearBlanks
from tokenmill.engine.pipeline.context import open_context
from tokenmill.engine.pipeline.download import list_sources
from tokenmill.engine.pipeline.reporter import Reporter
from tokenmill.engine.pipeline.shard import shard as shard_stage
from tokenmill.engine.recipe.job import Folders, Job
from tokenmill.engine.recipe.loading import make_recipe

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

COMPRESSORS = {"gz": gzip.compress, "zst": zstd.compress, "bz2": bz2.compress, "xz": lzma.compress}
AWKWARD = ["NA", "null", "007", 'say "hi", twice', "a\u2028b\x85c\x0cd", "tab\there", "two\n\nlines", " é😀 ", "[1],{"]


def rows_of(texts):
    return [{"id": number, "text": text} for number, text in enumerate(texts)]


def jsonl(rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows).encode()


def delimited(rows, **dialect):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), **dialect)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().encode()


def parquet(rows, **options):
    sink = io.BytesIO()
    pq.write_table(rows if isinstance(rows, pa.Table) else pa.Table.from_pylist(rows), sink, **options)
    return sink.getvalue()


def arrow(rows, new=pa.ipc.new_stream, **options):
    sink, table = io.BytesIO(), pa.Table.from_pylist(rows)
    with new(sink, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, max_chunksize=40)
    return sink.getvalue()


SHAPES = {
    "a.jsonl": jsonl,
    "lines.json": jsonl,
    "array.json": lambda rows: json.dumps(rows).encode(),
    "indented.json": lambda rows: json.dumps(rows, indent=2, ensure_ascii=False).encode(),
    "a.csv": delimited,
    "semicolons.csv": lambda rows: delimited(rows, delimiter=";"),
    "a.tsv": lambda rows: delimited(rows, delimiter="\t"),
    "groups.parquet": lambda rows: parquet(rows, row_group_size=2),
    "one-group.parquet": parquet,
    "stream.arrow": arrow,
    "a.feather": lambda rows: arrow(rows, pa.ipc.new_file, compression="lz4"),
    **{f"a.jsonl.{name}": lambda rows, pack=pack: pack(jsonl(rows)) for name, pack in COMPRESSORS.items()},
    "a.csv.gz": lambda rows: gzip.compress(delimited(rows)),
    "array.json.zst": lambda rows: zstd.compress(json.dumps(rows).encode()),
}


def put(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return path


def job_for(out, source, **options):
    recipe = make_recipe({"sources": source, "tokenizer": "bytes", "out": out, **options})
    return Job(recipe, Folders.of(recipe))


@dataclass
class Read:
    rows: list = field(default_factory=list)
    origins: list = field(default_factory=list)
    """Each row's file name and line."""
    splits: list = field(default_factory=list)
    rejects: list = field(default_factory=list)
    """Each bad record's place and problem."""
    dropped: Counter = field(default_factory=Counter)
    keys: list = field(default_factory=list)
    notes: list = field(default_factory=list)

    @property
    def texts(self):
        return [row[0] for row in self.rows]

    @property
    def lines(self):
        return [line for _, line in self.origins]


def read_all(job):
    with open_context(job.recipe, Reporter()) as context:
        return context.run_with_restarts(_read_shards)


def _read_shards(context):
    listings = list_sources(context)
    result, lines_before = Read(notes=[note for listing in listings for note in listing.notes]), Counter()
    with closing(shard_stage(context, listings)) as shards:
        for shard in shards:
            start = shard.source, shard.first_file
            lines_before[start] += _read_shard(context.job, shard, listings[shard.source], lines_before[start], result)
    return result


def _read_shard(job, shard, listing, lines_before, result):
    """Returns how many lines it had."""
    result.keys.append(sources.content_key(job.folders, shard))
    last_line = 0
    # Nulls and blanks stay as the reader gave them.
    steps = tuple(step for step in shard.steps if not isinstance(step, ClearBlanks))
    for records in filters.read(structs.replace(shard, steps=steps)):
        result.rows += zip(*records.columns, strict=True)
        for file, line in zip(records.files.tolist(), records.lines.tolist(), strict=True):
            name = listing.files[shard.first_file + file].name.rpartition("/")[2]
            result.origins.append((name, lines_before + line))
            result.splits.append(shard.split)
        for reject in records.rejects:
            place = sources.locate(shard, reject.file, reject.line).rpartition("/")[2]
            assert place.endswith(f" {lines_before + reject.line}")
            result.rejects.append((place, reject.problem))
        result.dropped += records.dropped
        last_line = records.last_line
    sources.release(shard)
    return last_line
