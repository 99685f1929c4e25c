"""TFRecord files of tf.train.Example, written without TensorFlow or protobuf.

Rows are of one length, and masks and segment ids take one byte each. So all of a record's framing follows from
the size of its ids' varints.
"""

import functools
import struct
from collections.abc import Iterable

import numpy as np

from tokenmill.engine.core.arrays import Array, Ragged, gather, kernel, offsets_of
from tokenmill.engine.formats.base import BULK, Format, Fragment, Writer
from tokenmill.engine.formats.crc32c import masked_checksums
from tokenmill.engine.formats.ragged import interleave, of_table
from tokenmill.engine.formats.reading import Reader, StoredRows
from tokenmill.engine.packing.rows import Kind, Rows
from tokenmill.engine.storage.manifest import Manifest

_LENGTH_SIZE, _CHECKSUM_SIZE = 8, 4
_HEADER_SIZE = _LENGTH_SIZE + _CHECKSUM_SIZE
_LONGEST_VARINT = 5
_SCAN_SIZE = 1 << 25


class TfRecordWriter(Writer, frozen=True):
    def encode(self, chunks: Iterable[Rows], fragment: Fragment) -> None:
        for rows in chunks:
            spans, shape = rows.spans.values, (len(rows), -1)
            mask, segments = rows.flags(spans["kind"] != Kind.PAD), rows.flags(spans["segment"])
            fragment.write(
                BULK, _records(rows.tokens("<u4").reshape(shape), mask.reshape(shape), segments.reshape(shape))
            )


class TfRecord(Format):
    writer_type = TfRecordWriter
    packings = ("bert", "concat", "chunk", "best-fit")
    needs_padding = True
    tf_features = ("input_ids", "input_mask", "segment_ids")
    suffix = ".tfrecord"
    allows_empty_files = True

    def estimated_size(self, tokens: int) -> int:
        return int(tokens * (4.2 + 90 / (self.recipe.seq_len or 1)))

    def usage(self, manifest: Manifest) -> str:
        return f"tokenmill.loaders.tf_dataset({str(self.job.folders.manifest_dir)!r}, batch_size=32)"


def _tagged(tag: int, head: bytes, rest: int) -> bytes:
    """The start of a length-delimited field that holds `head` and `rest` more bytes."""
    size, varint = len(head) + rest, bytearray()
    while size >= 0x80:
        varint.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([tag, *varint, size]) + head


def _feature_head(name: bytes, size: int) -> bytes:
    """All of a feature's entry that comes before its `size` bytes of varints."""
    value = _tagged(0x12, _tagged(0x1A, _tagged(0x0A, b"", size), size), size)
    return _tagged(0x0A, _tagged(0x0A, name, 0) + value, size)


@functools.lru_cache(4)
def _later_heads(length: int) -> tuple[bytes, bytes]:
    return _feature_head(b"input_mask", length), _feature_head(b"segment_ids", length)


def _tail_size(length: int) -> int:
    """What follows the ids in a payload."""
    return sum(len(head) + length for head in _later_heads(length))


@functools.lru_cache(1 << 14)
def _record_head(size: int, length: int) -> bytes:
    """All of a record that comes before its `size` bytes of ids, with a blank for the length's checksum."""
    rest = size + _tail_size(length)
    head = _tagged(0x0A, _feature_head(b"input_ids", size), rest)
    return struct.pack("<QI", len(head) + rest, 0) + head


def _records(ids: Array, mask: Array, segments: Array) -> Array:
    count, length = ids.shape
    varints = Ragged(*_to_varints(ids))
    sizes, which = np.unique(varints.lengths, return_inverse=True)
    heads = [_record_head(size, length) for size in sizes.tolist()]
    table = Ragged.from_lengths(np.frombuffer(b"".join(heads), np.uint8), list(map(len, heads)))
    mask_head, segments_head = (np.tile(np.frombuffer(head, np.uint8), (count, 1)) for head in _later_heads(length))
    tails = np.hstack([mask_head, mask, segments_head, segments, np.zeros((count, _CHECKSUM_SIZE), np.uint8)])
    records = interleave([table.take(which), varints, of_table(tails)])

    data, starts, stops = records.values, records.offsets[:-1], records.offsets[1:]
    for start, stop in (starts, starts + _LENGTH_SIZE), (starts + _HEADER_SIZE, stops - _CHECKSUM_SIZE):
        checksums = masked_checksums(data, start, stop).view(np.uint8).reshape(count, _CHECKSUM_SIZE)
        data[stop[:, None] + np.arange(_CHECKSUM_SIZE)] = checksums
    return data


@kernel
def _to_varints(ids: Array) -> tuple[Array, Array]:
    out = np.empty(ids.size * _LONGEST_VARINT + 1, np.uint8)
    offsets = np.zeros(len(ids) + 1, np.int64)
    at = np.uint64(0)
    for row in range(len(ids)):
        for value in ids[row]:
            while value >= 1 << 21:
                out[at] = value | 0x80
                value = np.uint32(value >> 7)
                at += np.uint64(1)
            # Writes three bytes and keeps as many as it needs: a branch on an id's size is mostly guessed wrong.
            second, third = value >= 1 << 7, value >= 1 << 14
            out[at] = value & 0x7F | second << 7
            out[at + np.uint64(1)] = value >> 7 & 0x7F | third << 7
            out[at + np.uint64(2)] = value >> 14
            at += np.uint64(1 + second + third)
        offsets[row + 1] = at
    return out[:at], offsets


@kernel
def _from_varints(data: Array, out: Array) -> int:
    """Decode as many as `out` holds, and return how many there are."""
    count = value = shift = 0
    for byte in data:
        value |= (byte & 0x7F) << (shift & 31)
        shift += 7
        if byte < 0x80:
            if count < len(out):
                out[count] = value
            count += 1
            value = shift = 0
    return count


@kernel
def _walk(data: Array, at: int, stop: int, sizes: Array) -> int:
    """Note the size of each whole record that starts from `at` up to `stop`, and return how many there are."""
    count = 0
    while at < stop and at + _HEADER_SIZE <= len(data) and count < len(sizes):
        size = np.int64(_HEADER_SIZE + _CHECKSUM_SIZE)
        for byte in range(4):
            size += np.int64(data[at + byte]) << 8 * byte
        if at + size > len(data):
            break
        sizes[count] = size
        at += int(size)
        count += 1
    return count


class TfRecordReader(Reader):
    def _open(self) -> None:
        self._data, self._length = self.map(self.path), self.manifest.recipe["seq_len"]
        sizes = np.zeros(len(self), np.int64)
        at = done = 0
        while count := _walk(self._data, at, at + _SCAN_SIZE, sizes[done:]):
            at += int(sizes[done : done + count].sum())
            done += count
            self.release()
        self.expect((done, at) == (len(self), len(self._data)), self.path, f"it is not {len(self):,} whole records")
        self._borders = offsets_of(sizes)

    def _read(self, start: int, stop: int) -> StoredRows:
        data, length, count = self._data, self._length, stop - start
        borders, problem = self._borders[start : stop + 1], "a record is malformed or fails its checksum"
        ends = borders[1:] - _CHECKSUM_SIZE
        tails = ends - _tail_size(length)
        totals, which = np.unique(tails - borders[:-1], return_inverse=True)
        sizes = np.array([_ids_size(total, length) for total in totals.tolist()])[which]
        self.expect(sizes.all(), self.path, problem)

        ids, lengths = np.zeros(count * length, np.uint32), np.full(count, length)
        self.expect(_from_varints(gather(data, tails - sizes, sizes), ids) == len(ids), self.path, problem)
        mask, segments = (
            gather(data, tails + len(_later_heads(length)[0]), lengths),
            gather(data, ends - length, lengths),
        )
        # Writing the rows again checks every byte of the framing, and both checksums.
        again = _records(*(values.reshape(count, length) for values in (ids, mask, segments)))
        self.expect(np.array_equal(again, data[borders[0] : borders[-1]]), self.path, problem)
        return StoredRows(Ragged.from_lengths(ids, lengths), real=mask != 0, segments=segments)


@functools.lru_cache(1 << 14)
def _ids_size(total: int, length: int) -> int:
    """How many of a record's first `total` bytes are ids, or 0 if no record has that many before its mask."""
    longest_head = len(_record_head(max(total, 1), length))
    sizes = range(max(total - longest_head, 1), total)
    return next((size for size in sizes if len(_record_head(size, length)) + size == total), 0)


FORMAT, READER = TfRecord, TfRecordReader
