"""A folder for `datasets.load_from_disk`: Arrow streams, and the JSON files that list them."""

import json
from collections.abc import Iterable, Mapping
from functools import cached_property

import numpy as np
import pyarrow as pa

from tokenmill.engine.core.arrays import Ragged
from tokenmill.engine.core.files import key_of
from tokenmill.engine.core.splits import SPLITS, FileSet, Stream
from tokenmill.engine.formats.base import BULK, Fragment, Layout, Section
from tokenmill.engine.formats.columns import Columnar, ColumnWriter, decode
from tokenmill.engine.formats.reading import BlockReader, StoredRows, damaged
from tokenmill.engine.packing.rows import Rows
from tokenmill.engine.storage.manifest import Manifest

_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"


class ArrowWriter(ColumnWriter, frozen=True):
    def bulk_size(self, rows: Rows) -> int:
        return self._header_size + self._body_size(len(rows), self.value_counts(rows))

    def _body_size(self, rows: int, values: Mapping[str, int]) -> int:
        buffers = [size for name, dtype in self.types.items() for size in (4 * rows + 4, values[name] * dtype.itemsize)]
        return sum(size + -size % 8 for size in buffers)

    @cached_property
    def _header_size(self) -> int:
        sample = self.record_batch([Ragged(np.zeros(1, dtype), np.arange(2)) for dtype in self.types.values()])
        return sample.serialize().size - self._body_size(1, dict.fromkeys(self.types, 1))

    def encode(self, chunks: Iterable[Rows], fragment: Fragment) -> None:
        for batch in self.record_batches(chunks):
            fragment.write(BULK, memoryview(batch.serialize()))


class Arrow(Columnar):
    writer_type = ArrowWriter
    options = (*Columnar.options, "torch_format")
    folder_per_split = True
    suffix = ".arrow"

    def estimated_size(self, tokens: int) -> int:
        if self.recipe.paired:
            return tokens * 9 // 2
        return tokens * sum(dtype.itemsize for name, dtype in self.writer.types.items() if name != "seq_lengths")

    def layout(self, files: FileSet, counts: Mapping[str, int]) -> Layout:
        return {self.path(files): [self.writer.schema.serialize().to_pybytes(), Section(BULK), _END_OF_STREAM]}

    def extras(self, sets: Mapping[FileSet, Mapping[str, int]], fingerprint: str) -> dict[str, bytes]:
        splits = [split for split in SPLITS if any(files.stream.split == split for files in sets)]
        described: dict[str, object] = {} if self.recipe.flat else {"dataset_dict.json": {"splits": splits}}
        for split in splits:
            folder = self.folder(Stream(split))
            paths = [self.path(files) for files in sets if files.stream.split == split]
            described[f"{folder}dataset_info.json"] = {}
            described[f"{folder}state.json"] = {
                "_data_files": [{"filename": path.removeprefix(folder)} for path in paths],
                # `datasets` names its caches by this, so it must change with the content.
                "_fingerprint": key_of(fingerprint, split)[:16],
                "_format_columns": None,
                "_format_kwargs": {},
                "_format_type": "torch" if self.recipe.torch_format else None,
                "_output_all_columns": False,
                "_split": None,
            }
        return {path: json.dumps(content, indent=2).encode() + b"\n" for path, content in described.items()}

    def usage(self, manifest: Manifest) -> str:
        return f"datasets.load_from_disk({str(self.job.folders.out)!r})"


class ArrowReader(BlockReader):
    def _open(self) -> None:
        data = self.map(self.path)
        self.expect(data[-8:].tobytes() == _END_OF_STREAM, self.path, "it is cut short")
        self._batches = []
        try:
            for batch in pa.ipc.open_stream(pa.py_buffer(data)):
                self._batches.append(batch)
                self.release()
        except (pa.ArrowException, OSError) as error:
            raise damaged(self.path, str(error)) from None
        self._found_blocks([batch.num_rows for batch in self._batches])

    def _decode(self, block: int) -> StoredRows:
        return decode(self._batches[block], self)


FORMAT, READER = Arrow, ArrowReader
