"""Finding, fetching and reading input.

A source is listed (listing/) through its storage backend (backends/), and its files are fetched (download.py). Once
sharding/ has cut them up, a worker reads a shard (reading.py) with its format's reader (readers/).
"""

from tokenmill.engine.sources.model import InputFile, Listing, Records, Reject, Shard
from tokenmill.engine.sources.reading import content_key, locate, release

__all__ = ["InputFile", "Listing", "Records", "Reject", "Shard", "content_key", "locate", "release"]
