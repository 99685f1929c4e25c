"""Turn one shard into one entry of the store."""

import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
import numpy as np

from tokenmill.engine import filters, sources
from tokenmill.engine.core.arrays import Array, gather, group_sums, offsets_of, ranges
from tokenmill.engine.core.documents import ORIGIN, Documents
from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.core.ledger import Counts
from tokenmill.engine.core.step import StepResult, step
from tokenmill.engine.encode.settings import TokenizeSettings
from tokenmill.engine.encode.units import Units, combine_hashes
from tokenmill.engine.recipe.job import Job
from tokenmill.engine.sources import Records, Reject, Shard
from tokenmill.engine.storage import bucket_store as remote_cache
from tokenmill.engine.storage import store
from tokenmill.engine.tokenizers.encoder import Encoder


class StoredShard(StepResult):
    key: str
    counts: Counts
    extents: tuple[store.Extent, ...] = ()
    """A shard's size says little of how many documents it has, so later stages take an entry in these parts."""
    last_line: int = 0
    last_rejected_file: int | None = None
    hash_sums: tuple[int, int] = (0, 0)
    """The sum of the documents' hashes, and their sum weighted by position. Shards' sums can be combined."""
    audited: int = 0
    routed: int = 0


@step("tokenize")
def tokenize_shard(job: Job, shard: Shard, *, share: float) -> StoredShard:
    """Store a shard's tokens, unless they are there. `share` bounds its part of the input from above."""
    key = store.entry_key(sources.content_key(job.folders, shard), TokenizeSettings.of(job).identity)
    reused = store.is_intact(job, key) or remote_cache.pull(job, key)
    if not reused:
        with store.new_entry(job, key) as entry:
            tokenizer = ShardTokenizer(job, key, shard.size, share, entry)
            for records in filters.read(shard):
                tokenizer.add(shard, records)
            tokenizer.finish()
    remote_cache.push(job, key)
    entry_file = store.Entry(job, key)
    stored: StoredShard = entry_file.details(StoredShard)
    if stored.last_rejected_file is not None:
        refuse_unless_skipping(job, shard, rejects_in(entry_file))
    return msgspec.structs.replace(stored, reused=reused, signatures=job.folders.signatures(entry_file.path))


def rejects_in(entry: store.Entry) -> Iterator[Reject]:
    for batch in msgspec.msgpack.decode(entry.attachment, type=list[bytes]):
        yield from msgspec.msgpack.decode(zlib.decompress(batch), type=list[Reject])


def refuse_unless_skipping(job: Job, shard: Shard, rejects: Iterable[Reject]) -> None:
    if job.recipe.on_bad_record == "fail" and (first := next(iter(rejects), None)):
        raise TokenmillError(
            f"{sources.locate(shard, first.file, first.line)}: {first.problem.rstrip('.')}.\n"
            "Fix that record, or pass --on-bad-record skip to list bad records in rejects.jsonl and go on."
        )


class ShardTokenizer:
    """Fills an entry from batches of records, which amount to about `size` bytes."""

    def __init__(self, job: Job, key: str, size: int, share: float, entry: store.EntryWriter) -> None:
        self.job, self.entry, self.settings = job, entry, TokenizeSettings.of(job)
        self.encoders = [
            Encoder(tokenizer, parse=self.settings.parses_controls, seed=key, share=share)
            for tokenizer in self.settings.tokenizers
        ]
        self.stored = StoredShard(key=key, counts={}, size=size)
        self.counts: Counter[str] = Counter()
        self._rejects: list[bytes] = []
        """Batch by batch and compressed, since every record of a shard may be bad."""

    def finish(self) -> StoredShard:
        for encoder in self.encoders:
            encoder.finish()
            self.stored.audited += encoder.audit.count
            self.stored.routed += encoder.routed
        self.stored.extents = tuple(self.entry.extents)
        self.stored.counts = {name: int(count) for name, count in self.counts.items() if count}
        self.entry.details, self.entry.attachment = self.stored, msgspec.msgpack.encode(self._rejects)
        return self.stored

    def add(self, shard: Shard, records: Records) -> None:
        self.stored.last_line = records.last_line
        values = records.columns
        held_out = self._held_out(shard, values)
        columns = [
            self.settings.kind.encode(encoder, column, held_out)
            for encoder, column in zip(self.encoders, values, strict=True)
        ]
        bad = {record: problem for column in columns for record, problem in column.bad.items()}
        self._reject(shard, records, bad)
        self.counts["documents.read"] += len(records.lines) + len(records.rejects) + records.dropped.total()
        self.counts.update({f"documents.dropped.{reason}": count for reason, count in records.dropped.items()})
        self.counts.update(records.tallies)

        kept = self._keep(values, columns, list(bad))
        origins = np.zeros(len(kept), ORIGIN)
        origins["file"], origins["line"] = records.files[kept], records.lines[kept]
        documents, tokens, mask = _interleave(columns, kept, origins)
        self.entry.add(documents, tokens, mask)

        first = self.stored.documents + 1
        plain, weighted = self.stored.hash_sums
        plain += int(documents.hashes[:, 0].sum())
        weighted += int((documents.hashes[:, 0] * np.arange(first, first + len(kept), dtype=np.uint64)).sum())
        self.stored.hash_sums = plain % 2**64, weighted % 2**64
        self.stored.documents += len(kept)
        self.stored.tokens += len(tokens)

    def _held_out(self, shard: Shard, values: list[list[str]]) -> Array | None:
        if self.settings.spared is None:
            return None
        return np.ones(len(values[0]), bool) if shard.settings.held_out else self.settings.spared.marks(values)

    def _reject(self, shard: Shard, records: Records, bad: dict[int, str]) -> None:
        found = [
            Reject(int(records.files[at]), int(records.lines[at]), problem, str(records.columns[0][at])[:200])
            for at, problem in bad.items()
        ]
        rejects = sorted(records.rejects + found, key=lambda reject: (reject.file, reject.line))
        refuse_unless_skipping(self.job, shard, rejects)
        if rejects:
            self._rejects.append(zlib.compress(msgspec.msgpack.encode(rejects), 1))
            self.stored.last_rejected_file = rejects[-1].file
        self.counts["documents.dropped.bad_record"] += len(rejects)

    def _keep(self, values: list[list[Any]], columns: list[Units], bad: list[int]) -> Array:
        """Enter the batch in the ledger, and return the records that stay."""
        recipe = self.job.recipe
        tokens = sum(group_sums(column.ids.lengths, offsets_of(column.counts)) for column in columns)
        added = sum(int(column.added.sum()) for column in columns if column.added is not None)
        self.counts.update({"tokens.read": np.sum(tokens) - added, "tokens.added": added})
        drops = [drop for column in columns for drop in column.dropped.items()]
        hollow = np.array([column.counts == 0 for column in columns])
        if recipe.keep_blank != "all" and hollow.any():
            # A pair needs both sides. Other fields stand alone, so one that is empty must not take the rest.
            lacking = np.any if recipe.paired else np.all
            blank = np.array([[not value for value in column] for column in values])
            drops += [("empty", lacking(blank, axis=0)), ("no_tokens", lacking(hollow, axis=0))]

        kept = np.ones(hollow.shape[1], bool)
        kept[bad] = False
        self.counts["tokens.dropped.bad_record"] += np.asarray(tokens)[bad].sum()
        for reason, marked in drops:
            self.counts[f"documents.dropped.{reason}"] += int(np.count_nonzero(marked & kept))
            self.counts[f"tokens.dropped.{reason}"] += np.asarray(tokens)[marked & kept].sum()
            kept &= ~marked

        has_control = np.any([column.has_control for column in columns], axis=0)
        self.counts["documents.with_control_strings"] += int(np.count_nonzero(has_control & kept))
        self.counts["documents.kept_blank"] += int(np.count_nonzero(hollow.all(axis=0) & kept))
        for tokenizer, column in zip(self.settings.tokenizers, columns, strict=True):
            self.counts["bytes.text"] += column.text_size
            if tokenizer.unk is not None:
                self.counts["tokens.unknown"] += int(np.count_nonzero(column.ids.values == tokenizer.unk))
        return np.flatnonzero(kept)


def _interleave(columns: list[Units], kept: Array, origins: Array) -> tuple[Documents, Array, Array | None]:
    """Lay the kept records out as the store does: all of a document's columns together."""
    counts = np.stack([column.counts for column in columns]).astype(np.int64)
    hashes = combine_hashes([column.hashes for column in columns])
    lengths = np.concatenate([column.ids.lengths for column in columns])
    first_units = offsets_of(counts.ravel())[:-1].reshape(counts.shape)
    order = ranges(first_units.T[kept].ravel(), counts.T[kept].ravel())
    documents = Documents(origins, hashes[kept], counts.T[kept].astype("<u4"), lengths[order].astype("<u4"))

    mask = columns[0].mask
    if len(columns) == 1 and len(order) == len(lengths):
        return documents, columns[0].ids.values, mask
    spans = offsets_of(lengths)[order], lengths[order]
    tokens = gather(np.concatenate([column.ids.values for column in columns]), *spans)
    return documents, tokens, None if mask is None else gather(mask, *spans)
