"""Delete the cache files that no folder claims. Only names that tokenmill gives are ever touched."""

import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePath

from tokenmill.engine.cache import claims
from tokenmill.engine.cache.claims import GRACE, Claim
from tokenmill.engine.files import key_of, seal, write_atomically
from tokenmill.engine.job import Folders, Job
from tokenmill.engine.recipe.inputs import FETCHING_OPTIONS, InputOptions
from tokenmill.engine.tokenize import settings_key

KEPT_BUILDS = 4
"""For each folder: so many combinations of input options and tokenizer settings, and as many trials."""

_MADE = ("store/??/*", "records/*", "spool/*", "training/v*/*")
# Nobody claims these at first. `tokenmill download` fetches for a build that is yet to come, and notes on inputs
# are too small to keep track of.
_AWAITED = ("downloads/*/", "tokenizers/v*/*/", "inputs/*", "memory/*")
_OUR_NAME = re.compile(r"\.?[0-9a-f]{32}([.-].*)?|[0-9a-f]{16}-[0-9a-f]{8}|\.draft-\w+")
_TRIAL = "trial-"


@dataclass
class Swept:
    freed: int = 0
    kept: int = 0
    """Bytes that other folders claim, or that their builds may need."""


def settle(job: Job, used: set[str]) -> None:
    """Claim what a finished build used, in place of its last run's files, and delete what is left over."""
    folders, path = job.folders, claims.claim_path(job.folders)
    used = used | {os.path.relpath(tokenizer.folder, folders.cache) for tokenizer in job.tokenizers}
    # The build is committed, and another user's files or a full disk must not make it look failed.
    with suppress(OSError), claims.turn(folders.cache):
        before = claims.read_claim(path) or Claim(claims.home_from_cache(folders), {})
        key = _build_key(job)
        # Trials push out only trials, so that no number of them costs the whole corpus its tokens.
        alike = [each for each in before.builds if each != key and each.startswith(_TRIAL) == key.startswith(_TRIAL)]
        outdated = [key, *alike[: 1 - KEPT_BUILDS]]
        builds = {each: names for each, names in before.builds.items() if each not in outdated}
        builds[key] = sorted(name for name in used if not name.startswith(".."))
        write_atomically(path, seal(Claim(before.home, builds)).encode())
        sweep(folders, before.files)


def _build_key(job: Job) -> str:
    """The same for builds of which the later makes the earlier's entries useless, as when an input is edited."""
    recipe = job.recipe.public()
    sources = sorted(source.model_dump_json(exclude={"weight"}) for source in recipe.sources)
    reading = recipe.model_dump(mode="json", include=InputOptions.model_fields.keys() - FETCHING_OPTIONS - {"sources"})
    trial = any(recipe.option(each, name) for each in recipe.sources for name in ("limit", "subsample", "sample_size"))
    return _TRIAL * trial + key_of(settings_key(job), sources, reading)


def sweep(folders: Folders, released: set[str]) -> Swept:
    """Call this in one's `turn`. `released` is what this folder claimed until now."""
    cache, swept = folders.cache, Swept()
    claimed, released = _with_parents(_claimed(cache)), _with_parents(released)
    unfinished = claims.unfinished_builds(folders)
    for path, may_wait in _candidates(cache):
        name = str(path.relative_to(cache))
        with suppress(FileNotFoundError, PermissionError):
            made = path.lstat().st_mtime
            awaited = may_wait and name not in released and not path.name.startswith(".") and made > time.time() - GRACE
            if name in claimed or awaited or any(first <= made <= last for first, last in unfinished):
                swept.kept += size_of(path)
            else:
                swept.freed += remove(path)
    return swept


def _claimed(cache: Path) -> set[str]:
    names: set[str] = set()
    for path in claims.claims_folder(cache).glob("*.claim"):
        if claim := claims.read_claim(path):
            if claims.home_exists(path, claim.home) or path.stat().st_mtime > time.time() - GRACE:
                names |= claim.files
            else:
                path.unlink()
    return names


def _with_parents(names: set[str]) -> set[str]:
    folders = set(map(os.path.dirname, names))
    return names | folders | {str(parent) for folder in folders for parent in PurePath(folder).parents}


def _candidates(cache: Path) -> Iterator[tuple[Path, bool]]:
    for pattern in _MADE + _AWAITED:
        for path in cache.glob(pattern):
            if _OUR_NAME.fullmatch(path.name):
                yield path, pattern in _AWAITED


def size_of(path: Path) -> int:
    if path.is_symlink() or not path.is_dir():
        return path.lstat().st_size
    return sum(map(size_of, path.iterdir()))


def remove(path: Path) -> int:
    """Delete a file or a folder, and return its size. Links are removed, never followed."""
    size = size_of(path)
    if path.is_symlink() or not path.is_dir():
        path.unlink()
    else:
        shutil.rmtree(path)
    return size
