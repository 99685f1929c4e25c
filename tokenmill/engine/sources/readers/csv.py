"""Comma-separated values."""

from tokenmill.engine.sources.readers.delimited import DelimitedReader

READER = DelimitedReader(",", (".csv",))
