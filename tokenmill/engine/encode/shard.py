"""Turn one shard into one entry of the store."""

import zlib
from collections.abc import Iterable, Iterator

import msgspec
import numpy as np

from tokenmill.engine import filters, sources
from tokenmill.engine.core.arrays import Array, gather, group_sums, offsets_of, ranges
from tokenmill.engine.core.documents import ORIGIN, Documents
from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.core.ledger import Counts, Ledger
from tokenmill.engine.core.step import StepResult, step
from tokenmill.engine.encode.settings import TokenizeSettings
from tokenmill.engine.encode.units import Units, combine_hashes
from tokenmill.engine.sources import Records, Reject, Shard
from tokenmill.engine.storage import bucket_store, store
from tokenmill.engine.tokenizers.encoder import Encoder


class HashSums(msgspec.Struct, frozen=True, array_like=True):
    """Stands for a sequence of documents, and is the same however that is cut into shards."""

    count: int = 0
    plain: int = 0
    weighted: int = 0
    """By position, from 1."""

    @classmethod
    def of(cls, hashes: Array) -> "HashSums":
        return cls(len(hashes), int(hashes.sum()), int((hashes * np.arange(1, len(hashes) + 1, dtype=np.uint64)).sum()))

    def __add__(self, later: "HashSums") -> "HashSums":
        weighted = self.weighted + later.weighted + self.count * later.plain
        return HashSums(self.count + later.count, (self.plain + later.plain) % 2**64, weighted % 2**64)


class StoredShard(StepResult):
    key: str
    counts: Counts
    extents: tuple[store.Extent, ...] = ()
    """A shard's size says little of how many documents it has, so later stages take an entry in these parts."""
    last_line: int = 0
    last_rejected_file: int | None = None
    hash_sums: HashSums = HashSums()
    audited: int = 0
    routed: int = 0


@step("tokenize")
def tokenize_shard(settings: TokenizeSettings, shard: Shard, on_bad_record: str, *, share: float) -> StoredShard:
    """Store a shard's tokens, unless they are there. `share` bounds its part of the input from above.

    The task's key holds `on_bad_record`, but the entry's does not: an entry always lists its bad records.
    """
    key = store.entry_key(sources.content_key(settings.folders, shard), settings.identity)
    reused = store.is_intact(settings, key) or bucket_store.pull(settings, key)
    if not reused:
        with store.new_entry(settings, key) as entry:
            tokenizer = ShardTokenizer(settings, key, share, entry, on_bad_record)
            for records in filters.read(shard):
                tokenizer.add(shard, records)
            tokenizer.finish(shard.size)
    bucket_store.push(settings, key)
    entry_file = store.Entry(settings, key)
    stored: StoredShard = entry_file.details(StoredShard)
    if stored.last_rejected_file is not None:
        check_rejects(shard, rejects_in(entry_file), on_bad_record)
    return msgspec.structs.replace(stored, reused=reused, signatures=settings.folders.signatures(entry_file.path))


def rejects_in(entry: store.Entry) -> Iterator[Reject]:
    for batch in msgspec.msgpack.decode(entry.attachment, type=list[bytes]):
        yield from msgspec.msgpack.decode(zlib.decompress(batch), type=list[Reject])


def check_rejects(shard: Shard, rejects: Iterable[Reject], on_bad_record: str) -> None:
    if on_bad_record == "fail" and (first := next(iter(rejects), None)):
        raise TokenmillError(
            f"{sources.locate(shard, first.file, first.line)}: {first.problem.rstrip('.')}.\n"
            "Fix that record, or pass --on-bad-record skip to list bad records in rejects.jsonl and go on."
        )


class ShardTokenizer:
    """Fills an entry from batches of records."""

    def __init__(
        self, settings: TokenizeSettings, key: str, share: float, entry: store.EntryWriter, on_bad_record: str
    ) -> None:
        self._settings, self._entry, self._on_bad_record = settings, entry, on_bad_record
        parse = settings.parses_controls
        self._encoders = [Encoder(tokenizer, parse=parse, seed=key, share=share) for tokenizer in settings.tokenizers]
        self._stored = StoredShard(key=key, counts={})
        self._ledger = Ledger()
        """All under source 0, since an entry may serve any source."""
        self._rejects: list[bytes] = []
        """Batch by batch and compressed, since every record of a shard may be bad."""

    def finish(self, size: int) -> StoredShard:
        stored = self._stored
        for encoder in self._encoders:
            encoder.finish()
            stored.audited += encoder.audit.count
            stored.routed += encoder.routed
        stored.size, stored.extents = size, tuple(self._entry.extents)
        stored.counts = {name.removeprefix("0."): count for name, count in self._ledger.items()}
        self._entry.details, self._entry.attachment = stored, msgspec.msgpack.encode(self._rejects)
        return stored

    def add(self, shard: Shard, records: Records) -> None:
        held_out = None
        if spared := self._settings.spared:
            held_out = np.ones(len(records.lines), bool) if shard.settings.held_out else spared.marks(records.columns)
        columns = [
            self._settings.kind.encode(encoder, values, held_out)
            for encoder, values in zip(self._encoders, records.columns, strict=True)
        ]
        bad = {record: problem for column in columns for record, problem in column.bad.items()}
        self._reject(shard, records, bad)
        kept = self._count(records, columns, self._drops(records, columns, list(bad)))
        origins = np.zeros(len(kept), ORIGIN)
        origins["file"], origins["line"] = records.files[kept], records.lines[kept]
        documents, tokens, mask = _interleave(columns, kept, origins)
        self._entry.add(documents, tokens, mask)
        self._stored.last_line = records.last_line
        self._stored.hash_sums += HashSums.of(documents.hashes[:, 0])
        self._stored.documents += len(kept)
        self._stored.tokens += len(tokens)

    def _reject(self, shard: Shard, records: Records, bad: dict[int, str]) -> None:
        found = [
            Reject(int(records.files[at]), int(records.lines[at]), problem, str(records.columns[0][at])[:200])
            for at, problem in bad.items()
        ]
        if rejects := sorted(records.rejects + found, key=lambda reject: (reject.file, reject.line)):
            check_rejects(shard, rejects, self._on_bad_record)
            self._rejects.append(zlib.compress(msgspec.msgpack.encode(rejects), 1))
            self._stored.last_rejected_file = rejects[-1].file

    def _drops(self, records: Records, columns: list[Units], bad: list[int]) -> dict[str, Array]:
        """Which records to drop, by reason."""
        marks = {"bad_record": np.isin(np.arange(len(records.lines)), bad)} if bad else {}
        no_units = np.array([column.counts == 0 for column in columns])
        if self._settings.keep_blank != "all" and no_units.any():
            # A pair needs both sides. Other fields stand alone, so one that is empty must not take the rest.
            lacking = np.any if self._settings.paired else np.all
            blank = np.array([[not value for value in column] for column in records.columns])
            marks |= {"empty": lacking(blank, axis=0), "no_tokens": lacking(no_units, axis=0)}
        for column in columns:
            marks |= {reason: marks.get(reason, False) | marked for reason, marked in column.dropped.items()}
        return marks

    def _count(self, records: Records, columns: list[Units], drops: dict[str, Array]) -> Array:
        """Enter the batch in the ledger, and return the records that stay."""
        tokens = np.sum([group_sums(column.ids.lengths, offsets_of(column.counts)) for column in columns], axis=0)
        added = sum(int(column.added.sum()) for column in columns if column.added is not None)
        kept = self._ledger.drop_marked(drops, np.zeros(len(tokens), np.int64), tokens)
        counts = {
            "documents.read": len(records.lines) + len(records.rejects) + records.dropped.total(),
            "documents.dropped.bad_record": len(records.rejects),
            **{f"documents.dropped.{reason}": count for reason, count in records.dropped.items()},
            "documents.with_control_strings": np.any([column.has_control for column in columns], axis=0)[kept].sum(),
            "documents.kept_blank": np.all([column.counts == 0 for column in columns], axis=0)[kept].sum(),
            "tokens.read": tokens.sum() - added,
            "tokens.added": added,
            "bytes.text": sum(column.text_size for column in columns),
        }
        self._ledger.add(0, counts)
        self._ledger.add(0, records.tallies)
        for tokenizer, column in zip(self._settings.tokenizers, columns, strict=True):
            if tokenizer.unk is not None:
                self._ledger.add(0, {"tokens.unknown": int(np.count_nonzero(column.ids.values == tokenizer.unk))})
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
