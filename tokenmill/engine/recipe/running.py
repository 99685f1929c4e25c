"""Options that say where and how work runs. None of them changes the data."""

from pydantic import Field

from tokenmill.engine.recipe.base import Location, Options, Size


class RunOptions(Options):
    """Running"""

    workers: int | None = Field(None, ge=1)
    """Worker processes. By default, the usable cores."""
    shard_size: Size | None = Field(None, gt=0)
    """Input bytes per task, such as 8MB. By default it grows with the file, up to 128 MB."""
    cache_dir: Location | None = None
    """Where stored tokens are kept. By default $TOKENMILL_CACHE, which builds may share, or else inside the
    output folder."""
    manifest_dir: Location | None = None
    """Where the manifest and tokenmill's other files go, if not beside the data."""
    wait: bool = False
    """If another build is using the folder, wait for it instead of stopping."""
