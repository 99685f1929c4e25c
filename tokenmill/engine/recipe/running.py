"""Options that say where and how work runs. None of them changes the data."""

import os
import posixpath
import re
from typing import Annotated

from pydantic import Field

from tokenmill.engine.recipe.base import Location, OneOrMore, Options, Size

_BUCKET_URL = re.compile(r"(s3|gs|gcs)://([\w.-]+(?:/[^?*#]*)?)", re.IGNORECASE)


def bucket_url(location: str) -> str | None:
    """The one spelling of a URL in object storage, or None for any other location."""
    match = _BUCKET_URL.fullmatch(location)
    return f"{match[1].lower().replace('gcs', 'gs')}://{posixpath.normpath(match[2])}" if match else None


class RunOptions(Options):
    """Running"""

    workers: int | None = Field(None, ge=1)
    """Worker processes. By default, the usable cores, or all of the cluster's threads."""
    shard_size: Size | None = Field(None, gt=0)
    """Input bytes per task, such as 8MB. By default it grows with the file, up to 128 MB."""
    cache_dir: Location | None = None
    """Where stored tokens are kept: a folder, or s3:// or gs://. By default $TOKENMILL_CACHE, which builds may
    share, or else inside the output folder."""
    work_dir: Location | None = None
    """Local room for an output or cache in object storage. By default ~/.cache/tokenmill/work."""
    manifest_dir: Location | None = None
    """Where the manifest and tokenmill's other files go, if not beside the data."""
    wait: bool = False
    """If another build is using the folder, wait for it instead of stopping."""
    cluster: str | None = Field(None, min_length=1)
    """The address of a Dask scheduler, such as tcp://head:8786, whose workers then do the work."""
    secret: Annotated[list[str], OneOrMore] = Field([])
    """VARIABLE=BLOCK sets an environment variable from a Prefect Secret block for this build. Repeatable."""

    @property
    def shared_cache(self) -> str | None:
        return self.cache_dir or os.environ.get("TOKENMILL_CACHE") or None
