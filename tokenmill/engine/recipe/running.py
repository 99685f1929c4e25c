"""Options that say where and how work runs. None of them changes the data."""

import os
import posixpath
import re
from typing import TYPE_CHECKING, Annotated, Self, cast

from pydantic import Field, model_validator

from tokenmill.engine.recipe.base import Location, OneOrMore, Options, Size
from tokenmill.engine.recipe.urls import scheme_of

if TYPE_CHECKING:
    from tokenmill.engine.recipe import Recipe

_BUCKET_URL = re.compile(r"(s3|gs|gcs)://([\w.-]+(?:/[^?*#]*)?)", re.IGNORECASE)
_SECRET = re.compile(r"[A-Za-z_]\w*=[a-z0-9-]+")


def bucket_url(location: str) -> str | None:
    """The one spelling of a place in object storage, or None for any other location."""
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

    @model_validator(mode="after")
    def _check_run_options(self) -> Self:
        out = cast("Recipe", self).out
        for name, location in (("--out", out), ("--cache-dir or TOKENMILL_CACHE", self.shared_cache)):
            if location and scheme_of(location) and not bucket_url(location):
                raise ValueError(
                    f"{name} must be a folder, s3://BUCKET/PREFIX or gs://BUCKET/PREFIX, with any credentials in the "
                    "environment"
                )
        for name, location in (("--work-dir", self.work_dir), ("--manifest-dir", self.manifest_dir)):
            if location and scheme_of(location):
                raise ValueError(f"{name} must be a local folder")
        if self.manifest_dir and bucket_url(out):
            raise ValueError("in object storage the manifest lies beside the data, so leave out --manifest-dir")
        if not all(map(_SECRET.fullmatch, self.secret)):
            raise ValueError("--secret takes a variable and the name of a Secret block, such as HF_TOKEN=hub-token")
        return self

    @property
    def shared_cache(self) -> str | None:
        return self.cache_dir or os.environ.get("TOKENMILL_CACHE") or None
