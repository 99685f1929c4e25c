"""Free all that an output folder holds in caches, and leave its data as it is."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from tokenmill.engine.cache import claims
from tokenmill.engine.cache.sweep import Swept, remove, sweep
from tokenmill.engine.errors import TokenmillError
from tokenmill.engine.job import PRIVATE_FOLDER, Folders
from tokenmill.engine.lock import hold_folder
from tokenmill.engine.output.commit import finish_interrupted
from tokenmill.engine.output.manifest import read_manifest


@dataclass
class Cleaned:
    freed: int
    kept: dict[Path, int]
    """What stays in each shared cache, for other folders."""


def clean(home: Path) -> Cleaned:
    home = home.resolve()
    folders = Folders(home, home, home / PRIVATE_FOLDER / "cache")
    if not folders.private.is_dir():
        try:
            read_manifest(home)
        except TokenmillError:
            raise TokenmillError(f"{home} is not one of tokenmill's output folders. Name a build's --out.") from None
        return Cleaned(0, {})

    cleaned = Cleaned(0, {})
    with hold_folder(folders):
        finish_interrupted(folders)
        own = claims.claim_path(folders)
        # Another build may have been pointed at this folder's own cache.
        lent = any(path.stem != own.stem for path in own.parent.glob("*.*") if path.suffix in (".claim", ".started"))
        keeps_cache = lent or folders.cache.is_symlink()
        for path in [folders.staging] if keeps_cache else [folders.staging, folders.cache]:
            cleaned.freed += remove(path) if os.path.lexists(path) else 0
        for path in [*claims.shared_claims(folders), own]:
            if path.parent.is_dir():
                shared = replace(folders, cache=path.parent.parent)
                swept = _release(shared, path)
                cleaned.freed += swept.freed
                cleaned.kept[shared.cache] = swept.kept
    return cleaned


def _release(folders: Folders, path: Path) -> Swept:
    with claims.turn(folders.cache):
        claim = claims.read_claim(path)
        # A copy of a folder inherits the list of its claims, which are still the original's.
        if claim and path != claims.claim_path(folders) and claims.home_exists(path, claim.home):
            return sweep(folders, set())
        path.unlink(missing_ok=True)
        claims.forget_unfinished(path)
        return sweep(folders, claim.files if claim else set())
