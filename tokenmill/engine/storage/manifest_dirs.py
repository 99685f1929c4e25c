"""Where a build keeps its manifest when it shares its output folder, and how that folder is found again."""

from pathlib import Path

from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.recipe.job import PRIVATE_FOLDER
from tokenmill.engine.storage.manifest import MANIFEST


def manifest_dir_inside(out: Path, name: str) -> Path:
    return out / PRIVATE_FOLDER / name


def manifest_dir_beside(out: Path, name: str) -> Path:
    """For trainers that read everything in `out` as data, hidden files included."""
    return manifest_dir_inside(out.parent, out.name) / name


def find_manifest_dir(folder: Path) -> Path:
    """The manifest's folder, given an output folder or a prefix such as data/my-gpt2. Failing that, `folder`."""
    if (folder / MANIFEST).exists() or (folder / PRIVATE_FOLDER / "lock").exists():
        return folder
    out = folder.resolve()
    of_prefix = manifest_dir_inside(out.parent, out.name)
    candidates = [*(out / PRIVATE_FOLDER).glob("*"), of_prefix, *of_prefix.glob("*")]
    begun = sorted(path for path in candidates if (path / PRIVATE_FOLDER).is_dir())
    found = [path for path in begun if (path / MANIFEST).exists()] or begun
    if len(found) > 1:
        listed = "".join(f"\n  {path}" for path in found)
        raise TokenmillError(f"{folder} holds {len(found)} builds. Name one of them:{listed}")
    return found[0] if found else folder
