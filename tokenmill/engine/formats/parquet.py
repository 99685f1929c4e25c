"""Parquet files with the arrow format's columns."""

from collections.abc import Iterable
from functools import partial
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.parquet as pq

from tokenmill.engine.formats.base import BULK, Fragment
from tokenmill.engine.formats.columns import Columnar, ColumnWriter, decode
from tokenmill.engine.formats.reading import BlockReader, StoredRows, damaged
from tokenmill.engine.packing.rows import Rows
from tokenmill.engine.storage.manifest import Manifest


class ParquetWriter(ColumnWriter, frozen=True):
    def encode(self, chunks: Iterable[Rows], fragment: Fragment) -> None:
        sink = SimpleNamespace(write=partial(fragment.write, BULK), closed=False)  # As much of a file as pyarrow needs.
        settings = {"write_statistics": False, "write_page_checksum": True}
        with pq.ParquetWriter(pa.PythonFile(sink, "w"), self.schema, **settings) as writer:
            for batch in self.record_batches(chunks):
                writer.write_batch(batch, row_group_size=batch.num_rows)


class Parquet(Columnar):
    writer_type = ParquetWriter
    suffix = ".parquet"
    # A footer holds the offsets of all row groups, so one task writes a file. Small files keep every core busy.
    joinable = False
    file_size = 128e6

    def estimated_size(self, tokens: int) -> int:
        return tokens * (3 if self.recipe.chat else 2)

    def usage(self, manifest: Manifest) -> str:
        paths = self.paths_in(manifest)
        folders = {split: files[0].parent for split, files in paths.items()}
        if len(set(folders.values())) == len(folders):
            named: object = {split: f"{folder}/*{self.suffix}" for split, folder in folders.items()}
        else:
            named = {split: list(map(str, files)) for split, files in paths.items()}
        return f"datasets.load_dataset('parquet', data_files={named!r})"


class ParquetReader(BlockReader):
    def _open(self) -> None:
        data = pa.BufferReader(pa.py_buffer(self.map(self.path)))
        try:
            self._file = pq.ParquetFile(data, page_checksum_verification=True)
        except (pa.ArrowException, OSError) as error:
            raise damaged(self.path, str(error)) from None
        self._found_blocks([self._file.metadata.row_group(at).num_rows for at in range(self._file.num_row_groups)])

    def _decode(self, block: int) -> StoredRows:
        try:
            (batch,) = self._file.read_row_group(block, use_threads=False).combine_chunks().to_batches()
        except (pa.ArrowException, OSError) as error:
            raise damaged(self.path, str(error)) from None
        return decode(batch, self)


FORMAT, READER = Parquet, ParquetReader
