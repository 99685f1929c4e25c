"""Finding, fetching, cutting and reading input.

A source is listed (listing.py, places/), its files are put into batches of work (grouping.py), fetched
(fetching.py) and cut into shards (cutting.py, spool.py). A worker then reads a shard (reading.py, readers/).
"""

from tokenmill.engine.sources.model import InputFile, Listing, Records, Reject, Shard
from tokenmill.engine.sources.reading import content_key, locate, read, release

__all__ = ["InputFile", "Listing", "Records", "Reject", "Shard", "content_key", "locate", "read", "release"]
