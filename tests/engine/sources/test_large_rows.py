"""The paths that only very large rows take, at a small size."""

import csv
import io
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.helpers.builds import sample_texts
from tokenmill.engine.sources.problems import Unreadable
from tokenmill.engine.sources.readers import parquet, parquet_file, parquet_huge, reader_named
from tokenmill.engine.sources.readers.base import OpenFile
from tokenmill.engine.sources.settings import ReadSettings

SETTINGS = ReadSettings(fields=("b", "a"))


@pytest.fixture
def huge_pages(monkeypatch):
    monkeypatch.setattr(parquet_huge, "MAX_PAGE", 1000)
    monkeypatch.setattr(parquet_huge, "_SNAPPY_STEP", 5000)
    monkeypatch.delattr(parquet_file.ParquetFile, "_batches")


def written(**options):
    generator = random.Random(0)
    texts = [*sample_texts(300), "", "a" * 70_000, generator.randbytes(40_000).hex()]
    nullable = [None] * 40 + [text for text in generator.choices([*texts, *[None] * 99], k=500) for _ in range(2)]
    schema = pa.schema([("a", pa.string()), pa.field("b", pa.large_string(), nullable=False)])
    table = pa.table([nullable, generator.choices(texts, k=len(nullable))], schema=schema)
    pq.write_table(table, file := io.BytesIO(), row_group_size=700, write_batch_size=30, **options)
    return table, file


@pytest.mark.parametrize("compression", ["none", "snappy", "gzip", "zstd", "brotli"])
@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize("dictionary", [0, 50_000, 1 << 30], ids=["plain", "outgrown", "dictionary"])
def test_huge_parquet_pages_give_the_rows_that_were_written(huge_pages, compression, version, dictionary):
    table, file = written(
        compression=compression,
        data_page_version=version,
        use_dictionary=bool(dictionary),
        dictionary_pagesize_limit=dictionary,
        data_page_size=100_000,
        write_page_checksum=True,
    )
    assert pa.Table.from_batches(parquet.READER.tables(OpenFile((), [file], SETTINGS))) == table


@pytest.mark.parametrize("checksums", [True, False])
def test_a_damaged_huge_page_is_reported(huge_pages, checksums):
    data = bytearray(written(write_page_checksum=checksums)[1].getvalue())
    data[2000:4000] = b"\xff" * 2000
    with pytest.raises(Unreadable, match="damaged"):
        list(parquet.READER.tables(OpenFile((), [io.BytesIO(data)], SETTINGS)))


def test_a_long_csv_row_keeps_its_characters():
    rows = [['😀 é\x85\u2028, "quoted"\r\n' * 300_000, "中"], ["Next.", "à"]]
    csv.writer(file := io.StringIO()).writerows([["a", "b"], *rows])
    reader = reader_named("csv")
    (batch,) = reader.parse(reader.blocks(iter([file.getvalue().encode()]), SETTINGS), SETTINGS)
    assert batch.columns == [[row[1] for row in rows], [row[0] for row in rows]]
