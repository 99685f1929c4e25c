"""A build: its recipe, its folders, and what the stages have found out so far."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from tokenmill.engine.core.disk import user_cache
from tokenmill.engine.core.files import key_of, signature, still_has_signature
from tokenmill.engine.core.tokenizer import Tokenizer
from tokenmill.engine.recipe import Recipe
from tokenmill.engine.recipe.running import bucket_url

PRIVATE_FOLDER = ".tokenmill"
CACHE_FOLDER = "tokenmill-v2"
"""The cache proper, inside --cache-dir."""


def working_folder(location: str, work_dir: str | None) -> Path:
    """The folder at a location or, for a bucket, its working folder."""
    url = bucket_url(location)
    if url is None:
        return Path(location).expanduser().resolve()
    return Path(work_dir or user_cache() / "work").expanduser().resolve() / key_of(url)[:16]


def is_output_folder(folder: Path) -> bool:
    try:
        (folder / PRIVATE_FOLDER).stat()
    except (FileNotFoundError, NotADirectoryError):
        return False
    except PermissionError:
        pass  # Another user's, which must be taken to be there.
    return True


@dataclass(frozen=True)
class Folders:
    """Where a build keeps things. All paths are absolute."""

    out: Path
    """The data files."""
    manifest_dir: Path
    """The manifest and tokenmill's other files: `out`, unless the recipe moves them."""
    cache: Path
    remote_out: str = ""
    remote_cache: str = ""
    """Where these are set, `out` and `cache` are working folders that stand in for the URLs."""
    staging_elsewhere: Path | None = None

    @classmethod
    def of(cls, recipe: Recipe) -> "Folders":
        out = working_folder(recipe.out, recipe.work_dir)
        manifest_dir = Path(recipe.manifest_dir).expanduser().resolve() if recipe.manifest_dir else out
        shared = recipe.shared_cache
        cache = working_folder(shared, recipe.work_dir) if shared else manifest_dir / PRIVATE_FOLDER / "cache"
        return cls(
            out, manifest_dir, cache / CACHE_FOLDER, bucket_url(recipe.out) or "", bucket_url(shared or "") or ""
        )

    def shown(self, text: object) -> str:
        """A path, or text with paths in it, as the user knows them."""
        return str(text).replace(str(self.out), self.remote_out or str(self.out))

    @property
    def private(self) -> Path:
        return self.manifest_dir / PRIVATE_FOLDER

    @property
    def staging(self) -> Path:
        return self.staging_elsewhere or self.private / "staging"

    def signatures(self, *paths: Path) -> dict[str, str | None]:
        """The value of `StepResult.signatures` for these files."""
        return {os.path.relpath(path, self.cache): signature(path) for path in paths}

    def unchanged(self, signatures: dict[str, str | None]) -> bool:
        return all(still_has_signature(self.cache / name, recorded) for name, recorded in signatures.items())


@dataclass(frozen=True)
class Job:
    recipe: Recipe
    folders: Folders
    tokenizers: tuple[Tokenizer, ...] = ()
    """One for each of the recipe's columns, once they are resolved."""
    trained: tuple[str, ...] = ()
    """For each column, the path of the model that the build trained for it, or "" if the recipe names one."""
    chat_template: str = ""
    """The text of --chat-template, which is read once a build."""
    punkt: str = ""
    """The store's key for Punkt's parameters, if the build splits sentences with it."""

    def with_options(self, **options: object) -> "Job":
        return replace(self, recipe=self.recipe.model_copy(update=options))

    @property
    def tokenizer(self) -> Tokenizer:
        return self.tokenizers[0]

    @property
    def columns(self) -> list[str]:
        return self.recipe.columns

    @property
    def source_names(self) -> list[str]:
        return [source.path for source in self.recipe.public().sources]

    @property
    def added_bos(self) -> list[int | None]:
        """For each side, the BOS that the packing puts before its stored tokens."""
        wanted = self.recipe.packing_spec.adds_bos and self.recipe.bos is not False
        return [
            (tokenizer.cls if tokenizer.bos is None else tokenizer.bos) if wanted and not tokenizer.prefix else None
            for tokenizer in self.tokenizers[: 1 + self.recipe.paired]
        ]

    @property
    def max_length(self) -> int | None:
        """How many tokens of a document are written, if the packing cuts it short."""
        return self.recipe.seq_len if self.recipe.chat else None

    @property
    def highest_id(self) -> int:
        return max(tokenizer.highest_id for tokenizer in self.tokenizers)

    @property
    def dtype(self) -> str:
        """The narrowest type that holds every id: the type of stored tokens."""
        return "<u1" if self.highest_id < 1 << 8 else "<u2" if self.highest_id < 1 << 16 else "<u4"
