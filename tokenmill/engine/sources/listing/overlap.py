"""A file is read once, however many names and sources lead to it. Repeats come only from weights."""

from collections import defaultdict
from collections.abc import Hashable

from tokenmill.engine.core.display import some_names
from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.recipe import Recipe, Source
from tokenmill.engine.sources.backends.remote import backend_of
from tokenmill.engine.sources.model import File, InputFile, Listing
from tokenmill.engine.sources.readers import has_fields

_NOT_TREATMENT = {"path", "field", "target", "language", "weight", "config", "split", "revision", "sha256"}
_TREATMENT = [name for name in Source.model_fields if name not in _NOT_TREATMENT]
"""The options by which a source reads and filters its files. One that is added to `Source` is among them."""


def identity(file: File) -> Hashable:
    """The same for every path or URL that leads to the file."""
    return (file.backend, backend_of(file).identity(file)) if file.is_remote else file.inode or file.path


def without_links(files: list[InputFile], notes: list[str]) -> list[InputFile]:
    """One source's files, each under the first of its names."""
    first: dict[Hashable, InputFile] = {}
    links = [file.name for file in files if first.setdefault(tuple(map(identity, file.sides)), file) is not file]
    if links:
        notes.append(f"Passed over, as further names of files that are read: {some_names(links)}.")
    return list(first.values())


def assign_shared_files(recipe: Recipe, listings: list[Listing]) -> None:
    """Leave each file in the listing of one source. Sources that read other fields of a file do not share it."""
    if len(listings) == 1:
        return
    contents = [
        {_content(recipe, source, file): file for file in listing.files}
        for source, listing in zip(recipe.sources, listings, strict=True)
    ]
    readers = defaultdict(list)
    for number, files in enumerate(contents):
        for content in files:
            readers[content].append(number)
    shared = defaultdict(list)
    for content, numbers in readers.items():
        if len(numbers) > 1:
            shared[tuple(numbers)].append(content)
    sets, names = [set(files) for files in contents], [source.path for source in recipe.public().sources]
    for group, common in shared.items():
        if len({contents[number][common[0]].split for number in group}) > 1:
            raise TokenmillError(
                f"{contents[group[0]][common[0]].name} is in one split through {names[group[0]]}, and in another "
                f"through {names[group[-1]]}. Leave one of them out."
            )
        owner = _owner(recipe, group, sets)
        if owner is None:
            raise TokenmillError(
                f"{names[group[0]]} and {names[group[1]]} both hold {contents[group[0]][common[0]].name}, and it is "
                "read only once, so it is unclear whose weight and options apply. Name it in one source alone. "
                "To repeat a source, raise its --weight and pass --max-epochs."
            )
        for number in group:
            if number != owner:
                lost = [contents[number].pop(content).name for content in common]
                listings[number].notes.append(f"Read once, as part of {names[owner]}: {some_names(lost)}.")
    for number, listing in enumerate(listings):
        listing.files = list(contents[number].values())
        if not listing.files and recipe.weights:
            raise TokenmillError(
                f"Every file of {names[number]} belongs to another source, so its weight has nothing to apply to. "
                "Leave it out."
            )


def _content(recipe: Recipe, source: Source, file: InputFile) -> Hashable:
    fields = (*recipe.option(source, "field"), recipe.option(source, "target"))
    return tuple(map(identity, file.sides)), fields if has_fields(file.sides[0].format) else ()


def _owner(recipe: Recipe, numbers: tuple[int, ...], contents: list[set[Hashable]]) -> int | None:
    """The first of sources that treat a file alike. Otherwise the one that lies within the others, if any does."""
    treatments = [
        [source.language, *(recipe.option(source, name) for name in _TREATMENT)]
        for source in (recipe.sources[number] for number in numbers)
    ]
    if not recipe.weights and not recipe.separate_sources and treatments.count(treatments[0]) == len(numbers):
        return numbers[0]
    smallest = min(numbers, key=lambda number: len(contents[number]))
    return smallest if all(contents[smallest] < contents[other] for other in numbers if other != smallest) else None
