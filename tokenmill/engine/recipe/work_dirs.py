"""Which of a recipe's places are in object storage, and the local folders that stand in for them."""

from pathlib import Path

from tokenmill.engine.core.disk import user_cache
from tokenmill.engine.core.files import key_of
from tokenmill.engine.recipe.running import bucket_url


def local_folder(location: str, work_dir: str | None) -> Path:
    """The folder at a location or, for a bucket, its working folder."""
    url = bucket_url(location)
    if url is None:
        return Path(location).expanduser().resolve()
    return Path(work_dir or user_cache() / "work").expanduser().resolve() / key_of(url)[:16]
