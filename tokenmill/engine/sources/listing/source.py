"""What each source holds. Nothing is downloaded, and the order is the same on any machine."""

import os
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import xxhash
from msgspec import structs

from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.core.step import StepResult, step
from tokenmill.engine.recipe import Recipe
from tokenmill.engine.recipe.job import Folders, Job
from tokenmill.engine.recipe.loading import check_not_a_recipe
from tokenmill.engine.sources.backends import Address, Entry, Found, address_of, find, local
from tokenmill.engine.sources.listing import splits
from tokenmill.engine.sources.listing.file_selection import format_of, pick, without_stale_tables
from tokenmill.engine.sources.listing.overlap import assign_shared_files, identity, without_links
from tokenmill.engine.sources.listing.settling import settled
from tokenmill.engine.sources.listing.sidecars import find_sidecars
from tokenmill.engine.sources.model import InputFile, Listing, some_names
from tokenmill.engine.sources.opening import opened
from tokenmill.engine.sources.patterns import covers, has_wildcards, is_hidden, with_real_names
from tokenmill.engine.sources.settings import settings_of

_LARGE_DOCUMENT = 256 << 10


def list_all(job: Job, list_each: Callable[[Job], list[Listing]] | None = None) -> tuple[Job, list[Listing]]:
    """Each source's own files, and the job without any source whose files are all read through others."""
    numbers = range(len(job.recipe.sources))
    listings = list_each(job) if list_each else [list_source(job, number) for number in numbers]
    splits.check_across_sources(job.recipe, listings)
    assign_shared_files(job.recipe, listings)
    if all(listing.files for listing in listings):
        return job, listings
    kept = [job.recipe.sources[number] for number in numbers if listings[number].files]
    notes = [note for listing in listings if not listing.files for note in listing.notes]
    # Files know their sources by number, so they are listed again.
    job, listings = list_all(replace(job, recipe=job.recipe.model_copy(update={"sources": kept})), list_each)
    listings[0].notes += notes
    return job, listings


def list_source(job: Job, number: int, *, building: bool = False) -> Listing:
    """One source's files, whatever the others hold. Only a build leaves a record of those that it waits for."""
    recipe, source = job.recipe, job.recipe.sources[number]
    address, notes = address_of(recipe, (number, 0)), list[str]()
    found = find(job, address)
    if source.sha256 and (address.place not in ("web", "bucket") or found.pattern is not None):
        raise TokenmillError(
            f"{address.name}: sha256 is checked only for one file at an http(s), s3 or gs URL. Leave it out."
        )
    named_outright = found.pattern is None and not any(entry.split for entry in found.entries)
    entries = _in_chosen_splits(job, address, _data_files(job, address, found, notes), notes)
    if recipe.keep_splits and named_outright:
        entries[0].split = splits.output_split(entries[0].relative)  # It needs no siblings as proof.
    sides: list[tuple[Entry, ...]] = [(entry,) for entry in entries]
    _check_formats(job, address, entries)
    if recipe.option(source, "target") and entries[0].file.format == "text":
        sides = _with_targets(job, address, entries, notes)
    ready = settled(job, address, sides, notes, remember=building) if recipe.settle else sides
    sides = ready or sides
    if broken := next((entry for each in sides for entry in each if entry.problem), None):
        raise TokenmillError(f"{broken.file.name} {broken.problem}.")
    if not recipe.option(source, "text_unit") and settings_of(recipe, number).text_unit == "file":
        texts = (each[0].file for each in sides if each[0].file.format == "text")
        if large := [file.name for file in texts if file.size >= _LARGE_DOCUMENT]:
            notes.append(
                f"Read as one document each: {some_names(large)}. If they hold many, pass --text-unit line or block."
            )
    files = [
        InputFile(
            name=each[0].file.name,
            size=each[0].file.size,
            signature=" ".join(entry.file.signature for entry in each),
            sides=tuple(entry.file for entry in each),
            split=splits.output_split(each[0].split or "") if recipe.keep_splits else None,
            draw=xxhash.xxh3_64_intdigest(each[0].relative.encode()) / 2**64,
        )
        for each in sides
    ]
    return Listing(files=without_links(files, notes), notes=notes, details=found.details, unsettled=not ready)


class Listed(StepResult):
    listing: Listing


@step("download", lane="io", scope="never")
def list_remote(job: Job, number: int) -> Listed:
    listing = list_source(job, number, building=True)
    return Listed(listing=listing, signatures=job.folders.signatures(*saved_listings(job, number)))


def saved_listings(job: Job, number: int) -> list[Path]:
    """These must stay in the cache, for builds without a network."""
    from tokenmill.engine.sources.download import saved_listing

    return [saved_listing(job, address) for address in _addresses(job, number) if address.is_remote]


def _addresses(job: Job, number: int) -> list[Address]:
    sides = 2 if job.recipe.option(job.recipe.sources[number], "target") else 1
    return [address_of(job.recipe, (number, side)) for side in range(sides)]


def splits_of(job: Job, number: int) -> list[str]:
    """The names of all of a source's own splits."""
    address = address_of(job.recipe, (number, 0))
    entries = _data_files(job, address, find(job, address), [])
    splits.name_splits(entries)
    return list(dict.fromkeys(entry.split or "" for entry in entries))


def is_remote(job: Job, number: int) -> bool:
    """Whether listing a source takes the network."""
    return any(address.is_remote for address in _addresses(job, number))


def check_sources(job: Job) -> int:
    """Refuse at once a local source that is not there. Returns the size of the files that are named outright."""
    addresses = (address_of(job.recipe, (number, 0)) for number in range(len(job.recipe.sources)))
    return sum(local.check(address) for address in addresses if address.place == "local")


def without_own_output(recipe: Recipe) -> Recipe:
    """The recipe without a source that holds nothing but its output, which a shell's `data/*` adds on a rerun."""
    job = Job(recipe, Folders.of(recipe))
    kept = [each for number, each in enumerate(recipe.sources) if not _is_own_output(job, number)]
    return recipe.model_copy(update={"sources": kept}) if 0 < len(kept) < len(recipe.sources) else recipe


def _is_own_output(job: Job, number: int) -> bool:
    given, folders = job.recipe.sources[number].path, job.folders
    if not os.path.isdir(given):  # noqa: PTH112 - Path raises on names that are too long
        return False
    path = Path(given).resolve()
    holds_output = any(own.is_relative_to(path) for own in (folders.out, folders.manifest_dir, folders.cache))
    return holds_output and not find(job, address_of(job.recipe, (number, 0))).entries


def _read(job: Job, entry: Entry) -> bytes:
    with opened(job, entry.file) as file:
        return file.read()


def _data_files(job: Job, address: Address, found: Found, notes: list[str]) -> list[Entry]:
    source = job.recipe.sources[address.origin[0]]
    format, entries = job.recipe.option(source, "input_format"), found.entries
    notes += found.notes
    if found.pattern is not None:
        entries = _picked(job, address, found, notes)
    elif address.place == "local" and not format:
        check_not_a_recipe(entries[0].file.name)
    for entry in entries:
        known = entry.file.format or format or format_of(entry.relative)
        entry.file = structs.replace(entry.file, format=known or "text", guessed=not known)
    return entries


def _picked(job: Job, address: Address, found: Found, notes: list[str]) -> list[Entry]:
    """The data files of a folder or a glob."""
    source = job.recipe.sources[address.origin[0]]
    entries, pattern = sorted(found.entries, key=lambda entry: entry.parts), found.pattern or ()
    is_named = bool(pattern) and not has_wildcards(pattern[-1])
    if "[" in "".join(pattern):
        pattern = with_real_names(pattern, {name for entry in entries for name in entry.parts})
        entries = [entry for entry in entries if covers(entry.parts, pattern)]
    visible = without_stale_tables(entries, partial(_read, job)) if pattern[-1:] in ((), ("*",)) else entries
    visible = [entry for entry in visible if not any(is_hidden(name, pattern) for name in entry.parts)]
    sidecars = {entry.relative for entry in ([] if is_named else find_sidecars(job, address.origin[0], visible))}
    format = job.recipe.option(source, "input_format")
    any_name = bool(format or job.recipe.option(source, "text_unit"))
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


def _in_chosen_splits(job: Job, address: Address, entries: list[Entry], notes: list[str]) -> list[Entry]:
    recipe, declared = job.recipe, all(entry.split for entry in entries)
    splits.name_splits(entries)
    present = list(dict.fromkeys(entry.split or "" for entry in entries))
    wanted = recipe.option(recipe.sources[address.origin[0]], "split")
    chosen = splits.choose(address.name, present, wanted, keep=recipe.keep_splits, declared=declared)
    if recipe.keep_splits or not (wanted or declared):
        _check_links_between_splits(entries, chosen)
    if not wanted and (left := [entry.relative for entry in entries if entry.split not in chosen]):
        notes.append(
            f"Passed over in {address.name}, as not training data: {some_names(left)}. "
            "--keep-splits keeps them as their own splits, and --split all trains on them."
        )
    return [entry for entry in entries if entry.split in chosen]


def _check_links_between_splits(entries: list[Entry], chosen: list[str]) -> None:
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


def _check_formats(job: Job, address: Address, entries: list[Entry]) -> None:
    recipe = job.recipe
    source = recipe.sources[address.origin[0]]
    target, fields = recipe.option(source, "target"), recipe.option(source, "field")
    texts = [entry.file.name for entry in entries if entry.file.format == "text"]
    tables = [entry.file.name for entry in entries if entry.file.format in ("csv", "tsv")]
    if recipe.chat and (flat := texts + tables):
        raise TokenmillError(
            f"{flat[0]} is not JSON, Parquet or Arrow by its name, so --chat cannot read it. "
            "Leave it out, or say what it is with --input-format."
        )
    if texts and len(recipe.field) > 1:
        raise TokenmillError(
            f"{texts[0]} is plain text, which has no fields. Name one --field, or pass --input-format."
        )
    if fields != ["text"] and (guessed := [entry.file.name for entry in entries if entry.file.guessed]):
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


def _with_targets(job: Job, address: Address, entries: list[Entry], notes: list[str]) -> list[tuple[Entry, ...]]:
    other = address_of(job.recipe, (address.origin[0], 1))
    targets = _data_files(job, other, find(job, other), notes)
    if len(targets) > 1:
        targets = _in_chosen_splits(job, other, targets, notes)
    if len(targets) != len(entries):
        raise TokenmillError(
            f"{address.name} has {len(entries):,} files, but its target {other.name} has {len(targets):,}. "
            "They are paired in the order of their names, so their numbers must agree."
        )
    for target in targets:
        target.file = structs.replace(target.file, format="text")
    return list(zip(entries, targets, strict=True))
