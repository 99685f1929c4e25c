"""Dealing a source's files into uncut shards: a file each, unless there are many small ones."""

from collections.abc import Callable, Iterator
from functools import cache

from msgspec import structs

from tokenmill.engine.core.files import key_of
from tokenmill.engine.recipe.job import Job
from tokenmill.engine.sharding.split import cuts_key
from tokenmill.engine.sources.model import InputFile, Listing, Piece, Shard
from tokenmill.engine.sources.settings import Settings, settings_of
from tokenmill.engine.storage import notes

_MANY_FILES = 200
_GROUP_SIZE, _USUAL_COUNT = 8 << 20, 128


def uncut_shards(job: Job, source: int, listing: Listing) -> Iterator[Shard]:
    of_source = settings_of(job.recipe, source, listing.files[0].sides[0].text_unit if listing.files else "")
    settings_for, noted = cache(of_source.for_formats), notes.keys(job) if len(listing.files) >= _MANY_FILES else ()

    def identify(files: list[InputFile]) -> tuple[str, Settings]:
        settings = settings_for(frozenset(file.sides[0].format for file in files))
        if job.recipe.has_dropout and files[0].split not in (None, "train"):
            settings = structs.replace(settings, held_out=True)
        return key_of(
            [(file.name, file.signature, file.sides[0].format, file.split) for file in files], settings
        ), settings

    def was_alone(file: InputFile) -> bool:
        return bool(noted) and cuts_key(job, identify([file])[0], None) in noted

    first = 0
    for files in _groups(job, listing.files, was_alone):
        size, (identity, settings) = sum(file.size for file in files), identify(files)
        yield Shard(
            label=files[0].name + (f" and {len(files) - 1:,} more" if len(files) > 1 else ""),
            identity=identity,
            source=source,
            first_file=first,
            split=files[0].split,
            settings=settings,
            files=[file.sides for file in files],
            piece=Piece(size=size, progress=size),
        )
        first += len(files)


def _groups(job: Job, files: list[InputFile], was_alone: Callable[[InputFile], bool]) -> Iterator[list[InputFile]]:
    """Whether a group ends after a file depends on that file alone, so a new file changes one group."""
    if len(files) < _MANY_FILES or (job.recipe.streaming and any(side.place != "local" for side in files[0].sides)):
        yield from ([file] for file in files)
        return
    group_size = job.recipe.shard_size or _GROUP_SIZE
    group: list[InputFile] = []
    for file in files:
        alone = file.size > group_size // 2 or was_alone(file)  # Then its tokens need not be made again.
        if group and (alone or file.split != group[0].split):
            yield group
            group = []
        group.append(file)
        if alone or file.draw < max(1 / _USUAL_COUNT, file.size / group_size):
            yield group
            group = []
    if group:
        yield group
