"""Free all that an output folder holds besides its data."""

from dataclasses import dataclass
from pathlib import Path

from tokenmill.engine.core.disk import size_on_disk
from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.output import staging
from tokenmill.engine.output.folder import open_output
from tokenmill.engine.recipe.job import CACHE_FOLDER, PRIVATE_FOLDER, Folders
from tokenmill.engine.storage import cache
from tokenmill.engine.storage.manifest import read_manifest


@dataclass
class Cleaned:
    freed: int
    kept: dict[Path, int]
    """What stays in each shared cache, for other folders."""


def clean(folder: Path) -> Cleaned:
    folder = folder.resolve()
    folders = Folders(folder, folder, folder / PRIVATE_FOLDER / "cache" / CACHE_FOLDER)
    if not folders.private.is_dir():
        try:
            read_manifest(folder)
        except TokenmillError:
            raise TokenmillError(f"{folder} is not one of tokenmill's output folders. Name a build's --out.") from None
        return Cleaned(0, {})
    with open_output(folders) as output:
        staged = size_on_disk(output.folders.staging)
        staging.remove(output.folders)
        freed, kept = cache.release(folders)
    return Cleaned(staged + freed, kept)
