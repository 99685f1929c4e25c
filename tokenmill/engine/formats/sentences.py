"""Text with one sentence a line, and a blank line after each document."""

import shlex
from collections.abc import Iterable

import numpy as np

from tokenmill.engine.core.arrays import Array, Ragged, gather, literal, offsets_of
from tokenmill.engine.formats.base import BULK, Format, Fragment, Writer
from tokenmill.engine.formats.reading import Reader, StoredRows, damaged
from tokenmill.engine.packing.rows import Rows, row_sums
from tokenmill.engine.storage.manifest import Manifest

_NEWLINE = ord("\n")
_SCAN_SIZE = 1 << 22


class SentencesWriter(Writer, frozen=True):
    def bulk_size(self, rows: Rows) -> int:
        return int(rows.lengths.sum() + rows.spans.values["opens"].sum()) + len(rows)

    def items(self, rows: Rows) -> Array:
        return np.maximum(row_sums(rows.spans, "opens"), 1)

    def encode(self, chunks: Iterable[Rows], fragment: Fragment) -> None:
        for rows in chunks:
            spans = rows.spans.values
            starts, lengths = np.empty((2, len(spans), 2), np.int64)
            starts[:, 0], lengths[:, 0] = spans["start"], spans["length"]
            starts[:, 1], lengths[:, 1] = literal(_NEWLINE), spans["opens"]
            fragment.counts["sentences"] += int(lengths[:, 1].sum())
            lengths[rows.spans.offsets[1:] - 1, 1] += 1
            fragment.write(BULK, gather(rows.window.tokens, starts.ravel(), lengths.ravel()))


class SentenceShards(Format):
    writer_type = SentencesWriter
    packings = ("none",)
    options = ("splitter", "train_punkt")
    holds_text = True
    suffix = ".txt"
    allows_empty_files = uneven_rows = True

    def estimated_size(self, tokens: int) -> int:
        return tokens + tokens // 100

    def usage(self, manifest: Manifest) -> str:
        files = next(iter(self.paths_in(manifest).values()))
        shares_folder = self.recipe.flat and len(manifest.splits) > 1
        return shlex.join(map(str, files if shares_folder else [files[0].parent]))


class SentencesReader(Reader):
    def _open(self) -> None:
        self._text = self.map(self.path)
        borders, previous = [np.zeros(1, np.int64)], -1
        for start in range(0, len(self._text), _SCAN_SIZE):
            ends = start + np.flatnonzero(self._text[start : start + _SCAN_SIZE] == _NEWLINE)
            borders.append(ends[np.diff(ends, prepend=previous) == 1] + 1)
            previous = ends[-1] if len(ends) else previous
            self.release()
        self._borders = np.concatenate(borders)
        found = len(self._borders) - 1
        self.expect(self._borders[-1] == len(self._text), self.path, "it does not end in a blank line")
        self.expect(found == len(self), self.path, f"it holds {found:,} documents, not {len(self):,}")

    def _read(self, start: int, stop: int) -> StoredRows:
        text = self._text[self._borders[start] : self._borders[stop]]
        try:
            str(text.data, "utf-8")
        except UnicodeDecodeError:
            raise damaged(self.path, "it is not UTF-8") from None
        ends = np.flatnonzero(text == _NEWLINE)
        lengths = np.diff(ends, prepend=-1) - 1
        sequences = Ragged(lengths[lengths > 0], np.append(0, np.cumsum(lengths > 0)[lengths == 0]))
        ids = gather(text, ends - lengths, lengths)
        return StoredRows(Ragged(ids, offsets_of(sequences.values)[sequences.offsets]), sequences=sequences)


FORMAT, READER = SentenceShards, SentencesReader
