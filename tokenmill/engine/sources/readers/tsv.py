"""Tab-separated values."""

from tokenmill.engine.sources.readers.delimited import DelimitedReader

READER = DelimitedReader("\t", (".tsv", ".tab"))
