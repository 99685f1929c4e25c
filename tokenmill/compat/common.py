"""The rules that all drop-ins share."""

import argparse
import os
import re
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from tokenmill.engine.core import disk
from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.core.files import checksum_range, key_of
from tokenmill.engine.recipe import Recipe
from tokenmill.engine.recipe.loading import make_recipe
from tokenmill.engine.recipe.running import bucket_url
from tokenmill.engine.sources.readers import format_of
from tokenmill.engine.storage.manifest_dirs import manifest_dir_inside
from tokenmill.runtime.workers.local import usable_cores

PathLike = str | os.PathLike[str]


def drop_in_recipe(folder: PathLike, name: str, /, **options: Any) -> Recipe:
    """A recipe whose files lie in `folder` itself, beside other prefixes' and with a manifest and lock of its own."""
    out = Path(folder).expanduser().resolve()
    rules = {"special_tokens": "parse", "wait": True, "flat": True, "manifest_dir": manifest_dir_inside(out, name)}
    return make_recipe({"out": out, "name": name} | rules | options)


def run(recipe: Recipe, *, progress: bool = True) -> dict[str, Any]:
    from tokenmill.api import build

    return build(recipe, progress=progress)


def source_of(name: str, config: str | None = None) -> dict[str, Any]:
    """The source for what `datasets.load_dataset(name, config)` was given: a local path or a Hub name."""
    is_hub_name = re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", name) and not Path(name).exists()
    path = f"hf://datasets/{name}" if is_hub_name and not format_of(name) else name
    # plain_text was what loading scripts called their only configuration.
    return {"path": path, "config": config if path.startswith("hf://") and config != "plain_text" else None}


def usable_workers(asked: int | None) -> int | None:
    """The old scripts were slow, so users ask for more workers than there are cores. Negatives count as joblib's."""
    if not asked:
        return None
    cores = usable_cores()
    return min(asked, cores) if asked > 0 else max(cores + 1 + asked, 1)


def tell(message: str) -> None:
    print(f"Note: {message}", file=sys.stderr)


def boolean(text: str) -> bool:
    """For the old options that took any word as true."""
    if text.lower() not in ("true", "1", "yes", "false", "0", "no", ""):
        raise argparse.ArgumentTypeError(f"give True or False, not {text!r}")
    return text.lower() in ("true", "1", "yes")


def user_cache() -> Path:
    """A local folder for the drop-ins that are given none to work in."""
    if (shared := os.environ.get("TOKENMILL_CACHE")) and not bucket_url(shared):
        return Path(shared).expanduser().resolve()
    return disk.user_cache()


def saved_tokenizer(tokenizer: Any) -> str:
    """A value for --tokenizer, from a name, or from a loaded tokenizer with whatever was changed in it since."""
    if isinstance(tokenizer, str | os.PathLike):
        return os.fspath(tokenizer)
    saved = user_cache() / "compat" / "tokenizers"
    saved.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".draft-", dir=saved) as drafts:
        draft, inside = Path(drafts, "tokenizer"), ""
        if hasattr(tokenizer, "save_pretrained"):
            tokenizer.save_pretrained(draft)
        elif hasattr(tokenizer, "serialized_model_proto"):
            inside = "tokenizer.model"
            draft.mkdir()
            (draft / inside).write_bytes(tokenizer.serialized_model_proto())
        else:
            raise TokenmillError(
                f"A {type(tokenizer).__name__} cannot be saved. Pass a transformers or SentencePiece tokenizer, "
                "or the name of one."
            )
        files = sorted(filter(Path.is_file, draft.rglob("*")))
        folder = saved / key_of([(file.relative_to(draft), checksum_range(file)) for file in files])
        for file in files:
            target = folder / file.relative_to(draft)
            target.parent.mkdir(parents=True, exist_ok=True)
            file.replace(target)
    return str(folder / inside)
