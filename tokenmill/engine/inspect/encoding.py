"""Encode sampled documents again, from their input and with the reference, and compare them with the rows."""

import json
from collections import Counter, defaultdict
from contextlib import chdir
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import convert, structs

from tokenmill.engine.core.arrays import Array, offsets_of
from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.core.tokenizer import REFERENCE, Tokenizer
from tokenmill.engine.encode.sentences.punkt import with_punkt
from tokenmill.engine.encode.settings import TokenizeSettings
from tokenmill.engine.encode.units import Units, combine_hashes
from tokenmill.engine.inspect.finished import FinishedBuild, SplitPart
from tokenmill.engine.inspect.rows import document_borders, pick_rows
from tokenmill.engine.recipe.job import Folders, Job
from tokenmill.engine.recipe.loading import make_recipe
from tokenmill.engine.sharding.lookup import records_at
from tokenmill.engine.sources import Listing
from tokenmill.engine.sources.listing.source import is_remote, list_source
from tokenmill.engine.storage.manifest import RUN, InputRecord
from tokenmill.engine.tokenizers.encoder import Encoder
from tokenmill.engine.tokenizers.settings import settings_by_column

# Finding a line means reading up to it. Past this much, only one file of each further source is opened.
_MAX_INPUT_BYTES = 2 << 30


@dataclass
class Comparison:
    matched: int = 0
    problems: list[str] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)
    """Documents, by why they could not be compared."""


@dataclass(frozen=True)
class _Sampled:
    """What a row holds of one document."""

    part: SplitPart
    row: int
    line: int
    record: Array
    ids: Array
    learned: Array | None


def compare_sample(build: FinishedBuild, rows: int, seed: int, scratch: Path) -> Comparison:
    """Raises TokenmillError if nothing can be compared."""
    job, comparison = _job(build, scratch), Comparison()
    listings, budget = {}, _MAX_INPUT_BYTES
    for (source, file), sampled in _sample(build, rows, seed).items():
        if budget < 0 and source in listings:
            continue
        try:
            if source not in listings:
                listings[source] = _listing(build, job, source)
            record = build.manifest.inputs[source].files[file]
            number = _find_file(listings[source], record)
            budget -= record.size
            _compare_file(job, source, listings[source], number, sampled, comparison)
        except (TokenmillError, OSError) as error:
            comparison.skipped[str(error).partition(". ")[0].rstrip(".")] += len(sampled)
    return comparison


def _job(build: FinishedBuild, scratch: Path) -> Job:
    manifest = build.manifest
    recipe = make_recipe(manifest.recipe | {"out": str(build.manifest_dir)})
    if recipe.train_punkt:
        raise TokenmillError("The build trained its own Punkt, without which its sentences cannot be found again.")
    job, tokenizers = Job(recipe, Folders(build.manifest_dir, build.manifest_dir, scratch)), []
    for record, settings in zip(manifest.tokenizers, settings_by_column(job), strict=True):
        facts = structs.asdict(record) | {"folder": str(build.locate(record.folder)), "engine": REFERENCE}
        variation = {"dropout": settings.bpe_dropout, "dropout_seed": settings.dropout_seed}
        tokenizers.append(convert(facts | variation | {"right_to_left": settings.right_to_left}, Tokenizer))
    return with_punkt(replace(job, tokenizers=tuple(tokenizers)))


def _sample(build: FinishedBuild, rows: int, seed: int) -> dict[tuple[int, int], list[_Sampled]]:
    """One document from each of some rows, by source and file."""
    rng = np.random.default_rng(seed)
    by_file = defaultdict(list)
    opened, reader = None, None
    for part, row in pick_rows(build.parts, rows, seed):
        if reader is None or part is not opened:
            opened, reader = part, part.open()
        records, stored = part.trace.row(row), reader.read(row, row + 1)
        at = rng.integers(len(records))
        real = np.arange(*document_borders(records, len(stored.ids.values))[at : at + 2])
        if stored.real is not None:
            real = real[stored.real[real]]
        learned = None if stored.learned is None else stored.learned[real]
        source, file, line = (int(records[at]["origin"][name]) for name in ("source", "file", "line"))
        by_file[source, file].append(_Sampled(part, row, line, records[at], stored.ids.values[real], learned))
    return by_file


def _listing(build: FinishedBuild, job: Job, source: int) -> Listing:
    """A relative path is looked for where the build ran, and else here."""
    if is_remote(job, source):
        raise TokenmillError(f"{job.recipe.sources[source].path} is not on this machine")
    try:
        with chdir(json.loads(build.locate(RUN).read_bytes())["directory"]):
            return list_source(job, source)
    except (TokenmillError, OSError, LookupError, TypeError, ValueError):  # run.json too may be lost or damaged.
        return list_source(job, source)


def _find_file(listing: Listing, record: InputRecord) -> int:
    for number, file in enumerate(listing.files):
        if (file.name, file.size) == (record.name, record.size):
            return number
    raise TokenmillError(f"{record.name} is gone or has changed")


def _compare_file(
    job: Job, source: int, listing: Listing, file: int, sampled: list[_Sampled], comparison: Comparison
) -> None:
    name = listing.files[file].name
    records = records_at(job, source, listing, file, sorted({document.line for document in sampled}))
    columns = _encode(job, records.columns, held_out=False) if len(records.lines) else []
    exact = _encode(job, records.columns, held_out=True) if columns and job.recipe.has_dropout else columns
    hashes = combine_hashes([column.hashes for column in columns]) if columns else np.empty((0, 2))
    for document in sampled:
        # The text is found by its hash, so an edit can never pass for a fault of the output.
        found = np.flatnonzero((records.lines == document.line) & (hashes == document.record["hash"]).all(axis=1))
        if not len(found):
            comparison.skipped[f"{name} has changed"] += 1
        elif _matches(job, document, *_document(columns if document.part.split == "train" else exact, found[0])):
            comparison.matched += 1
        else:
            row = f"{document.part.name}: row {document.part.first_row + document.row} of {document.part.split}"
            comparison.problems.append(
                f"{row} has BPE dropout, which is for training data only. Build again."
                if _matches(job, document, *_document(columns, found[0]))
                else f"{row} is not what the reference makes of {name}, line {document.line}."
            )


def _encode(job: Job, columns: list[list[Any]], *, held_out: bool) -> list[Units]:
    settings = TokenizeSettings.of(job)
    encoded = []
    for tokenizer, values in zip(settings.tokenizers, columns, strict=True):
        encoder = Encoder(tokenizer, parse=settings.parses_controls)
        encoded.append(settings.kind.encode(encoder, values, np.full(len(values), held_out)))
    return encoded


def _document(columns: list[Units], record: int) -> tuple[Array, Array | None]:
    """A record's ids, column after column, and its loss mask."""
    spans = [slice(*column.ids.offsets[offsets_of(column.counts)[record : record + 2]]) for column in columns]
    ids = np.concatenate([column.ids.values[span] for column, span in zip(columns, spans, strict=True)])
    return ids, None if columns[0].mask is None else columns[0].mask[spans[0]]


def _matches(job: Job, document: _Sampled, ids: Array, mask: Array | None) -> bool:
    offset, length = int(document.record["offset"]), int(document.record["length"])
    expected, found = ids[offset : offset + length], document.ids
    if len(found) > length:
        # The packing has put special tokens of its own among the document's.
        roles = [(tokenizer.bos, tokenizer.eos, tokenizer.cls, tokenizer.sep) for tokenizer in job.tokenizers]
        marks = [mark for column in roles for mark in column if mark is not None]
        expected, found = expected[~np.isin(expected, marks)], found[~np.isin(found, marks)]
    if (
        mask is not None
        and document.learned is not None
        and not np.array_equal(document.learned, mask[offset:][:length])
    ):
        return False
    return np.array_equal(expected, found)
