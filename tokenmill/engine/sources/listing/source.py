"""What each source holds. Nothing is downloaded, and the order is the same on any machine."""

import os
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import xxhash
from msgspec import structs

from tokenmill.engine.core.display import some_names
from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.core.step import StepResult, step
from tokenmill.engine.recipe import Recipe
from tokenmill.engine.recipe.job import Folders, Job
from tokenmill.engine.recipe.loading import check_not_a_recipe
from tokenmill.engine.sources.backends import backend_named
from tokenmill.engine.sources.backends.base import Found, FoundFile
from tokenmill.engine.sources.backends.remote import RemoteBackend
from tokenmill.engine.sources.from_recipe import addresses_of, list_settings
from tokenmill.engine.sources.listing import splits
from tokenmill.engine.sources.listing.file_selection import pick, without_stale_tables
from tokenmill.engine.sources.listing.overlap import assign_shared_files, identity, without_links
from tokenmill.engine.sources.listing.settling import settled
from tokenmill.engine.sources.listing.sidecars import find_sidecars
from tokenmill.engine.sources.model import InputFile, Listing
from tokenmill.engine.sources.opening import opened
from tokenmill.engine.sources.patterns import covers, has_wildcards, is_hidden, with_real_names
from tokenmill.engine.sources.readers import format_of, has_fields, reader_named
from tokenmill.engine.sources.readers.text import PLAIN_TEXT
from tokenmill.engine.sources.settings import DEFAULT_FIELDS, Address, ListSettings

_LARGE_DOCUMENT = 256 << 10


def list_all(job: Job, list_sources: Callable[[Job], list[Listing]] | None = None) -> tuple[Job, list[Listing]]:
    """Each source's own files, and the job without any source whose files are all read through others."""
    numbers = range(len(job.recipe.sources))
    listings = list_sources(job) if list_sources else [list_source(job, number) for number in numbers]
    splits.check_across_sources(job.recipe, listings)
    assign_shared_files(job.recipe, listings)
    if all(listing.files for listing in listings):
        return job, listings
    kept = [job.recipe.sources[number] for number in numbers if listings[number].files]
    notes = [note for listing in listings if not listing.files for note in listing.notes]
    # Files know their sources by number, so they are listed again.
    job, listings = list_all(replace(job, recipe=job.recipe.model_copy(update={"sources": kept})), list_sources)
    listings[0].notes += notes
    return job, listings


def list_source(job: Job, number: int, *, building: bool = False) -> Listing:
    """One source's files, whatever the others hold. Only a build leaves a record of those that it waits for."""
    return _list(list_settings(job, number), building)


def _find(settings: ListSettings, address: Address) -> Found:
    return backend_named(address.backend).find(settings, address)


def _list(settings: ListSettings, building: bool) -> Listing:
    address, notes = settings.addresses[0], list[str]()
    found = _find(settings, address)
    if address.sha256 and (not backend_named(address.backend).checks_sha256 or found.pattern is not None):
        raise TokenmillError(
            f"{address.name}: sha256 is checked only for one file at an http(s), s3 or gs URL. Leave it out."
        )
    named_outright = found.pattern is None and not any(entry.split for entry in found.entries)
    entries = _in_chosen_splits(settings, address, _data_files(settings, address, found, notes), notes)
    if settings.keep_splits and named_outright:
        entries[0].split = splits.output_split(entries[0].relative)  # It needs no siblings as proof.
    sides: list[tuple[FoundFile, ...]] = [(entry,) for entry in entries]
    _check_formats(settings, address, entries)
    if settings.target and not has_fields(entries[0].file.format):
        sides = _with_targets(settings, address, entries, notes)
    ready = settled(settings, sides, notes, remember=building) if settings.settle else sides
    sides = ready or sides
    if broken := next((entry for pair in sides for entry in pair if entry.problem), None):
        raise TokenmillError(f"{broken.file.name} {broken.problem}.")
    if not settings.text_unit and settings.reading.text_unit == "file":
        texts = (first.file for first, *_ in sides if not has_fields(first.file.format))
        if large := [file.name for file in texts if file.size >= _LARGE_DOCUMENT]:
            notes.append(
                f"Read as one document each: {some_names(large)}. If they hold many, pass --text-unit line or block."
            )
    files = [_input_file(pair, settings.keep_splits) for pair in sides]
    return Listing(files=without_links(files, notes), notes=notes, details=found.details, unsettled=not ready)


def _input_file(sides: tuple[FoundFile, ...], keep_splits: bool) -> InputFile:
    first = sides[0]
    return InputFile(
        name=first.file.name,
        size=first.file.size,
        signature=" ".join(entry.file.signature for entry in sides),
        sides=tuple(entry.file for entry in sides),
        split=splits.output_split(first.split or "") if keep_splits else None,
        draw=xxhash.xxh3_64_intdigest(first.relative.encode()) / 2**64,
    )


class Listed(StepResult):
    listing: Listing


@step("download", lane="io", scope="never")
def list_remote(settings: ListSettings) -> Listed:
    listing = _list(settings, building=True)
    # The saved listings must stay in the cache, for builds without a network.
    saved = [
        backend.listing_path(settings, address)
        for address in settings.addresses
        if isinstance(backend := backend_named(address.backend), RemoteBackend)
    ]
    return Listed(listing=listing, signatures=settings.folders.signatures(*saved))


def splits_of(job: Job, number: int) -> list[str]:
    """The names of all of a source's own splits."""
    settings = list_settings(job, number)
    entries = _data_files(settings, settings.addresses[0], _find(settings, settings.addresses[0]), [])
    splits.name_splits(entries)
    return list(dict.fromkeys(entry.split or "" for entry in entries))


def is_remote(job: Job, number: int) -> bool:
    """Whether listing a source takes the network."""
    return any(backend_named(address.backend).is_remote for address in addresses_of(job.recipe, number))


def check_sources(job: Job) -> int:
    """Refuse at once a local source that is not there. Returns the size of the files that are named outright."""
    addresses = (addresses_of(job.recipe, number)[0] for number in range(len(job.recipe.sources)))
    return sum(backend_named(address.backend).check(address) for address in addresses)


def without_own_output(recipe: Recipe) -> Recipe:
    """The recipe without a source that holds nothing but its output, which a shell's `data/*` adds on a rerun."""
    job = Job(recipe, Folders.of(recipe))
    kept = [source for number, source in enumerate(recipe.sources) if not _is_own_output(job, number)]
    return recipe.model_copy(update={"sources": kept}) if 0 < len(kept) < len(recipe.sources) else recipe


def _is_own_output(job: Job, number: int) -> bool:
    given, folders = job.recipe.sources[number].path, job.folders
    if not os.path.isdir(given):  # noqa: PTH112 - Path raises on names that are too long
        return False
    path = Path(given).resolve()
    holds_output = any(own.is_relative_to(path) for own in (folders.out, folders.manifest_dir, folders.cache))
    return holds_output and not _find(settings := list_settings(job, number), settings.addresses[0]).entries


def _read(settings: ListSettings, entry: FoundFile) -> bytes:
    with opened(settings, entry.file) as file:
        return file.read()


def _data_files(settings: ListSettings, address: Address, found: Found, notes: list[str]) -> list[FoundFile]:
    format, entries = settings.input_format, found.entries
    notes += found.notes
    if found.pattern is not None:
        entries = _picked(settings, address, found, notes)
    elif not entries[0].file.is_remote and not format:
        check_not_a_recipe(entries[0].file.name)
    for entry in entries:
        known = entry.file.format or format or format_of(entry.relative)
        entry.file = structs.replace(entry.file, format=known or PLAIN_TEXT, guessed=not known)
    return entries


def _picked(settings: ListSettings, address: Address, found: Found, notes: list[str]) -> list[FoundFile]:
    """The data files of a folder or a glob."""
    entries, pattern = sorted(found.entries, key=lambda entry: entry.parts), found.pattern or ()
    is_named = bool(pattern) and not has_wildcards(pattern[-1])
    if "[" in "".join(pattern):
        pattern = with_real_names(pattern, {name for entry in entries for name in entry.parts})
        entries = [entry for entry in entries if covers(entry.parts, pattern)]
    visible = without_stale_tables(entries, partial(_read, settings)) if pattern[-1:] in ((), ("*",)) else entries
    visible = [entry for entry in visible if not any(is_hidden(name, pattern) for name in entry.parts)]
    sidecars = {entry.relative for entry in ([] if is_named else find_sidecars(settings, visible))}
    format = settings.input_format
    any_name = bool(format or settings.text_unit)
    picked = pick([entry for entry in visible if entry.relative not in sidecars], pattern, format, any_name)
    if not picked and pattern and not pattern[-1].startswith("*"):  # As 'urls-*.txt' does, it asks for sidecars.
        picked = pick(visible, pattern, format, any_name)
    kept = {entry.relative for entry in picked}
    passed_over = found.passed_over + [entry.relative for entry in entries if entry.relative not in kept]
    if not picked and passed_over:
        raise TokenmillError(
            f"{address.name} has no data files, only {some_names(passed_over)}. "
            "Name the files, or a glob such as 'FOLDER/**/*.py', or pass --input-format."
        )
    if not picked:
        raise TokenmillError(f"{address.name} {'matches' if pattern else 'holds'} no files. Check the path.")
    if passed_over:
        # Those that could have been taken for documents come first, and the note is cut short after them.
        passed_over.sort(key=lambda name: name not in sidecars or not format_of(name))
        notes.append(f"Passed over in {address.name}, as not data: {some_names(passed_over)}.")
    return picked


def _in_chosen_splits(
    settings: ListSettings, address: Address, entries: list[FoundFile], notes: list[str]
) -> list[FoundFile]:
    wanted, declared = list(settings.split or ()), all(entry.split for entry in entries)
    splits.name_splits(entries)
    present = list(dict.fromkeys(entry.split or "" for entry in entries))
    chosen = splits.choose_splits(address.name, present, wanted, keep=settings.keep_splits, declared=declared)
    if settings.keep_splits or not (wanted or declared):
        _check_links_between_splits(entries, chosen)
    if not wanted and (left := [entry.relative for entry in entries if entry.split not in chosen]):
        notes.append(
            f"Passed over in {address.name}, as not training data: {some_names(left)}. "
            "--keep-splits keeps them as their own splits, and --split all trains on them."
        )
    return [entry for entry in entries if entry.split in chosen]


def _check_links_between_splits(entries: list[FoundFile], chosen: list[str]) -> None:
    names: defaultdict[object, dict[str | None, str]] = defaultdict(dict)
    for entry in entries:
        names[identity(entry.file)].setdefault(entry.split, entry.file.name)
    for by_split in names.values():
        if len(by_split) > 1 and by_split.keys() & chosen:
            first, second, *_ = by_split.values()
            raise TokenmillError(
                f"{first} and {second} are one file, but their names put it in different splits. "
                "Remove the link, or choose with --split and without --keep-splits."
            )


def _check_formats(settings: ListSettings, address: Address, entries: list[FoundFile]) -> None:
    target, fields = settings.target, settings.field
    texts = [entry.file.name for entry in entries if not has_fields(entry.file.format)]
    flat = texts or [entry.file.name for entry in entries if not reader_named(entry.file.format).has_nesting]
    if settings.chat and flat:
        raise TokenmillError(
            f"{flat[0]} is not JSON, Parquet or Arrow by its name, so --chat cannot read it. "
            "Leave it out, or say what it is with --input-format."
        )
    if texts and len(fields) > 1:
        raise TokenmillError(
            f"{texts[0]} is plain text, which has no fields. Name one --field, or pass --input-format."
        )
    if fields != DEFAULT_FIELDS and (guessed := [entry.file.name for entry in entries if entry.file.guessed]):
        raise TokenmillError(
            f"{guessed[0]} has an unknown ending, so it would be read as plain text, which has no field {fields[0]!r}. "
            "Say what it is with --input-format."
        )
    if target and 0 < len(texts) < len(entries):
        raise TokenmillError(f"{address.name} mixes text, such as {texts[0]}, with records. Pairs need one kind.")
    if target and not texts and ("://" in target or format_of(target)):
        raise TokenmillError(
            f"{entries[0].file.name} holds records, so --target must name one of their fields, not a file. "
            "To pair two files line by line, pass --input-format text."
        )


def _with_targets(
    settings: ListSettings, address: Address, entries: list[FoundFile], notes: list[str]
) -> list[tuple[FoundFile, ...]]:
    other = settings.addresses[1]
    targets = _data_files(settings, other, _find(settings, other), notes)
    if len(targets) > 1:
        targets = _in_chosen_splits(settings, other, targets, notes)
    if len(targets) != len(entries):
        raise TokenmillError(
            f"{address.name} has {len(entries):,} files, but its target {other.name} has {len(targets):,}. "
            "They are paired in the order of their names, so their numbers must agree."
        )
    for target in targets:
        target.file = structs.replace(target.file, format=PLAIN_TEXT)
    return list(zip(entries, targets, strict=True))
