"""Dealing a source's files into uncut shards: a file each, unless there are many small ones."""

from collections.abc import Iterator

from tokenmill.engine.files import key_of
from tokenmill.engine.job import Job
from tokenmill.engine.sources.model import InputFile, Listing, Piece, Shard
from tokenmill.engine.sources.settings import settings_of

_MANY_FILES = 200
_GROUP_SIZE = 8 << 20


def uncut_shards(job: Job, source: int, listing: Listing) -> Iterator[Shard]:
    of_source = settings_of(job.recipe, source, listing.files[0].sides[0].text_unit if listing.files else "")
    first = 0
    for files in _groups(job, listing.files):
        settings = of_source.for_formats({file.sides[0].format for file in files})
        size = sum(file.size for file in files)
        yield Shard(
            label=files[0].name + (f" and {len(files) - 1:,} more" if len(files) > 1 else ""),
            identity=key_of([(file.name, file.stamp, file.sides[0].format) for file in files], settings),
            source=source,
            first_file=first,
            split=files[0].split,
            settings=settings,
            files=[file.sides for file in files],
            piece=Piece(size=size, progress=size),
        )
        first += len(files)


def _groups(job: Job, files: list[InputFile]) -> Iterator[list[InputFile]]:
    """Whether a group ends after a file depends on that file alone, so a new file changes one group."""
    if len(files) < _MANY_FILES or (job.recipe.streaming and any(side.place != "local" for side in files[0].sides)):
        yield from ([file] for file in files)
        return
    group_size = job.recipe.shard_size or _GROUP_SIZE
    usual_count = 64 if len(files) < 10_000 else 512
    group: list[InputFile] = []
    for file in files:
        alone = file.size > group_size // 2
        if group and (alone or file.split != group[0].split):
            yield group
            group = []
        group.append(file)
        if alone or file.draw < max(1 / usual_count, file.size / group_size):
            yield group
            group = []
    if group:
        yield group
