"""Delete the cache files that no folder claims. Only names that tokenmill gives are ever touched."""

import math
import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePath

from tokenmill.engine.cache import claims
from tokenmill.engine.cache.claims import DAY, GRACE, Claim
from tokenmill.engine.files import key_of, seal, write_atomically
from tokenmill.engine.job import Folders, Job
from tokenmill.engine.tokenize import settings_key

KEPT_BUILDS = 4
"""For each folder: so many combinations of sources and tokenizer settings."""

_MADE = ("store/??/*", "records/*", "spool/*", "training/v*/*")
# Nobody claims these at first. `tokenmill download` fetches for a build that is yet to come, and notes on inputs
# are too small to keep track of.
_AWAITED = ("downloads/*/", "tokenizers/v*/*/", "inputs/*", "memory/*")
_OUR_NAME = re.compile(r"\.?[0-9a-f]{32}([.-].*)?|[0-9a-f]{16}-[0-9a-f]{8}|\.draft-\w+")
_IDLE = 7 * DAY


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
        before = claims.read_claim(path) or Claim(os.path.relpath(folders.home, folders.cache), {})
        key = _build_key(job)
        older = [each for each in before.builds.items() if each[0] != key]
        builds = dict([*older, (key, sorted(name for name in used if not name.startswith("..")))][-KEPT_BUILDS:])
        write_atomically(path, seal(Claim(before.home, builds)).encode())
        sweep(folders, before.files)


def _build_key(job: Job) -> str:
    """The same for builds of which the later makes the earlier's entries useless, as when an input is edited."""
    recipe = job.recipe.public()
    sources = sorted(source.model_dump_json(exclude={"weight"}) for source in recipe.sources)
    return key_of(settings_key(job), sources, recipe.field, recipe.target)


def sweep(folders: Folders, released: set[str]) -> Swept:
    """Call this in one's `turn`. `released` is what this folder claimed until now."""
    cache, swept = folders.cache, Swept()
    claimed, released = _with_parents(_claimed(cache)), _with_parents(released)
    # A running build may have found any file ready-made, and one that was cut short will look for its own.
    horizon = math.inf
    for began, running in claims.unfinished_builds(folders):
        horizon = min(horizon, began - _IDLE * running)
    for path, may_wait in _candidates(cache):
        name = str(path.relative_to(cache))
        with suppress(FileNotFoundError, PermissionError):
            awaited = may_wait and name not in released and not path.name.startswith(".")
            if name in claimed or path.lstat().st_mtime >= min(horizon, time.time() - GRACE if awaited else math.inf):
                swept.kept += size_of(path)
            else:
                swept.freed += remove(path)
    return swept


def _claimed(cache: Path) -> set[str]:
    names: set[str] = set()
    for path in claims.claims_folder(cache).glob("*.claim"):
        if claim := claims.read_claim(path):
            if claims.home_exists(path, claim) or path.stat().st_mtime > time.time() - GRACE:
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
