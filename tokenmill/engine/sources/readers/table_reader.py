"""What the formats that Arrow reads share. Arrow is loaded only where a file is read."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from tokenmill.engine.sources.model import Piece
from tokenmill.engine.sources.readers.base import InputReader, OpenFile, Parsed, Portion

if TYPE_CHECKING:
    import pyarrow as pa


class TableReader(InputReader):
    """A subclass needs `tables`. In the spool, a piece is an Arrow stream."""

    unit = "row"

    def tables(self, file: OpenFile, groups: range | None = None) -> Iterator["pa.RecordBatch"]:
        """The columns that the settings need, about a megabyte at a time: of some `row_groups`, or of all the file."""
        raise NotImplementedError

    def read(self, file: OpenFile, block_size: int) -> Iterator[Parsed]:
        from tokenmill.engine.sources.readers import columns

        return columns.parse(self.tables(file), file.settings)

    def read_piece(self, file: OpenFile, piece: Piece) -> Iterator[Parsed]:
        from tokenmill.engine.sources.readers import arrow_file, columns

        if piece.stop is None:
            return columns.parse(arrow_file.tables(file.streams[0], file.settings), file.settings)
        return columns.parse(self.tables(file, range(piece.start, piece.stop)), file.settings)

    def portions(self, file: OpenFile, size: int) -> Iterator[Portion]:
        from tokenmill.engine.sources.readers import columns

        passed = 0
        for table in self.tables(file):
            for part in columns.small_tables(table, size):
                passed += len(part)
                yield Portion((part,), passed)

    @contextmanager
    def piece_writer(self, sinks: list[Any], first: Portion) -> Iterator[Callable[[Portion], None]]:
        import pyarrow as pa

        with pa.ipc.new_stream(sinks[0], first.sides[0].schema.remove_metadata()) as writer:
            yield lambda portion: writer.write_batch(portion.sides[0])
