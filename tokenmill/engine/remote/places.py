"""Which of a recipe's places are in object storage, and the local folders that stand in for them."""

from pathlib import Path
from typing import TYPE_CHECKING

from tokenmill.engine.disk import user_cache
from tokenmill.engine.files import key_of
from tokenmill.engine.recipe.running import bucket_url

if TYPE_CHECKING:
    from tokenmill.engine.recipe import Recipe


def local_folder(recipe: "Recipe", location: str) -> Path:
    """The folder at a location or, for a bucket, its working folder."""
    url = bucket_url(location)
    if url is None:
        return Path(location).expanduser().resolve()
    return Path(recipe.work_dir or user_cache() / "work").expanduser().resolve() / key_of(url)[:16]
