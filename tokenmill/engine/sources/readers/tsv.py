"""Tab-separated values."""

from tokenmill.engine.sources.readers.delimited import reader

blocks, parse = reader("\t")
