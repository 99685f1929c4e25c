"""Keeps the cache from growing: output folders claim the files that they use, and the rest is swept away."""

from tokenmill.engine.cache.claims import in_use, is_claimed
from tokenmill.engine.cache.sweep import settle

__all__ = ["in_use", "is_claimed", "settle"]
