"""Grouping a source's files into uncut shards: a file each, unless there are many small ones."""

from collections.abc import Callable, Iterator
from functools import cache, partial

from msgspec import structs

from tokenmill.engine.core.disk import read_checked
from tokenmill.engine.core.files import key_of
from tokenmill.engine.filters import steps_of
from tokenmill.engine.recipe.job import Job
from tokenmill.engine.sharding.split import ShardSettings, cuts_key, cuts_note, shard_of
from tokenmill.engine.sources.download import nearest_copy
from tokenmill.engine.sources.from_recipe import download_settings, read_settings
from tokenmill.engine.sources.model import InputFile, Listing, Piece, Shard
from tokenmill.engine.sources.readers import for_formats
from tokenmill.engine.sources.reading import known_content_key
from tokenmill.engine.sources.settings import ReadSettings
from tokenmill.engine.storage import notes

_MANY_FILES = 200
_GROUP_SIZE, _USUAL_COUNT = 8 << 20, 128


def uncut_shards(job: Job, source: int, listing: Listing) -> Iterator[Shard]:
    recipe, cutting, download = job.recipe, ShardSettings.of(job), download_settings(job, source)
    of_source = read_settings(recipe, source, listing.files[0].sides[0].text_unit if listing.files else "")
    settings_for, steps = cache(partial(for_formats, of_source)), steps_of(recipe, recipe.sources[source])
    noted = notes.keys(job.folders) if len(listing.files) >= _MANY_FILES else ()

    def identify(files: list[InputFile]) -> tuple[str, ReadSettings]:
        settings = settings_for(frozenset(file.sides[0].format for file in files))
        if recipe.has_dropout and files[0].split not in (None, "train"):
            settings = structs.replace(settings, held_out=True)
        described = [(file.name, file.signature, file.sides[0].format, file.split) for file in files]
        return key_of(described, settings, steps), settings

    def was_alone(file: InputFile) -> bool:
        return bool(noted) and cuts_key(cutting, identify([file])[0]) in noted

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
            steps=steps,
            download=download,
            files=[file.sides for file in files],
            piece=Piece(size=size, progress=size),
        )
        first += len(files)


def single_shard(job: Job, source: int, listing: Listing, file: int) -> Shard:
    """One file of a source as a shard, read from its download if there is one."""
    uncut = next(uncut_shards(job, source, Listing(files=[listing.files[file]])))
    sides = tuple(nearest_copy(uncut.download, side) for side in uncut.files[0])
    return structs.replace(uncut, first_file=file, files=[sides])


def known_keys(job: Job, source: int, listing: Listing) -> Iterator[tuple[int, str | None]]:
    """For each shard: the listed bytes that it accounts for, and its content key if an earlier build noted it."""
    settings = ShardSettings.of(job)
    has_quota = any(job.recipe.option(job.recipe.sources[source], name) for name in ("limit", "sample_size"))
    for uncut in uncut_shards(job, source, listing):
        if has_quota or (pieces := read_checked(cuts_note(settings, uncut), list[Piece])) is None:
            yield uncut.progress, None
        else:
            yield from ((piece.progress, known_content_key(job.folders, shard_of(uncut, piece))) for piece in pieces)


def _groups(job: Job, files: list[InputFile], was_alone: Callable[[InputFile], bool]) -> Iterator[list[InputFile]]:
    """Whether a group ends after a file depends on that file alone, so a new file changes one group."""
    if len(files) < _MANY_FILES or (job.recipe.streaming and any(side.is_remote for side in files[0].sides)):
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
