"""Where a build keeps its manifest when it shares its output folder, and how that place is found again."""

from pathlib import Path

from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.recipe.job import PRIVATE_FOLDER
from tokenmill.engine.storage.manifest import MANIFEST


def home_inside(out: Path, name: str) -> Path:
    return out / PRIVATE_FOLDER / name


def home_beside(out: Path, name: str) -> Path:
    """For trainers that read everything in `out` as data, hidden files included."""
    return home_inside(out.parent, out.name) / name


def find_home(folder: Path) -> Path:
    """The manifest's folder, given an output folder or a prefix such as data/my-gpt2. Failing that, `folder`."""
    if (folder / MANIFEST).exists() or (folder / PRIVATE_FOLDER / "lock").exists():
        return folder
    out = folder.resolve()
    of_prefix = home_inside(out.parent, out.name)
    places = [*(out / PRIVATE_FOLDER).glob("*"), of_prefix, *of_prefix.glob("*")]
    begun = sorted(place for place in places if (place / PRIVATE_FOLDER).is_dir())
    homes = [place for place in begun if (place / MANIFEST).exists()] or begun
    if len(homes) > 1:
        listed = "".join(f"\n  {home}" for home in homes)
        raise TokenmillError(f"{folder} holds {len(homes)} builds. Name one of them:{listed}")
    return homes[0] if homes else folder
