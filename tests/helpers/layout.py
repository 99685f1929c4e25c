"""Where tokenmill keeps its private files. No test spells these paths out."""

PRIVATE = ".tokenmill"
CACHE = "tokenmill-v2"


def cache_of(manifest_dir):
    """The cache of a build that names no --cache-dir."""
    return manifest_dir / PRIVATE / "cache" / CACHE


def store_entries(manifest_dir):
    return sorted(cache_of(manifest_dir).glob("store/*/[!.]*"))


def largest_staged_file(manifest_dir):
    return max((manifest_dir / PRIVATE / "staging/files").iterdir(), key=lambda path: path.stat().st_size)
