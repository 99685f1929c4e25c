"""The cache's owner: the only code that deletes there."""

from tokenmill.engine.storage.cache.owner import Cache, discard, in_use, is_cache, release, spool_folder

__all__ = ["Cache", "discard", "in_use", "is_cache", "release", "spool_folder"]
