"""Encode sampled documents again, from their input and with the reference, and compare them with the rows."""

import json
from collections import Counter, defaultdict
from contextlib import chdir
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from tokenmill.engine.core.arrays import Array, offsets_of
from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.core.tokenizer import REFERENCE, Tokenizer
from tokenmill.engine.encode.sentences.punkt import with_punkt
from tokenmill.engine.encode.settings import TokenizeSettings
from tokenmill.engine.encode.units import Units, combine_hashes
from tokenmill.engine.formats.reading import StoredRows
from tokenmill.engine.inspect.finished import FinishedBuild, SplitPart
from tokenmill.engine.inspect.rows import document_borders, pick_rows
from tokenmill.engine.recipe.job import Folders, Job
from tokenmill.engine.recipe.loading import make_recipe
from tokenmill.engine.sharding.lookup import records_at
from tokenmill.engine.sources import Listing
from tokenmill.engine.sources.listing.source import is_remote, list_source
from tokenmill.engine.storage.manifest import RUN, InputRecord
from tokenmill.engine.tokenizers.encoder import Encoder

# Finding a line means reading up to it. Past this much, only one file of each further source is opened.
_MAX_INPUT_BYTES = 2 << 30


@dataclass
class Comparison:
    matched: int = 0
    problems: list[str] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)
    """Documents, by why they could not be compared."""


@dataclass(frozen=True)
class _Written:
    """What a row holds of one document."""

    part: SplitPart
    row: int
    record: Array
    ids: Array
    learned: Array | None


def compare_sample(build: FinishedBuild, rows: int, seed: int, scratch: Path) -> Comparison:
    """Raises TokenmillError if nothing can be compared."""
    job, comparison = _job(build, scratch), Comparison()
    listings, budget = {}, _MAX_INPUT_BYTES
    for (source, file), written in _sample(build, rows, seed).items():
        described = build.manifest.inputs[source].files[file]
        if budget < 0 and source in listings:
            continue
        try:
            if source not in listings:
                listings[source] = _listing(build, job, source)
            if (number := _same_file(listings[source], described)) is None:
                raise TokenmillError(f"{described.name} is gone or has changed")
            budget -= described.size
            _compare_file(job, source, listings[source], number, written, comparison)
        except (TokenmillError, OSError) as error:
            comparison.skipped[str(error).partition(". ")[0].rstrip(".")] += len(written)
    return comparison


def _job(build: FinishedBuild, scratch: Path) -> Job:
    manifest = build.manifest
    recipe = make_recipe(manifest.recipe | {"out": str(build.manifest_dir)})
    if recipe.train_punkt:
        raise TokenmillError("The build trained its own Punkt, without which its sentences cannot be found again.")
    tokenizers = []
    for column, facts in enumerate(manifest.tokenizers):
        side = "target_" if recipe.paired and column else ""
        variation = {
            "dropout": getattr(recipe, f"{side}bpe_dropout"),
            "dropout_seed": recipe.dropout_seed,
            "right_to_left": getattr(recipe, f"{side}right_to_left"),
        }
        local = {"folder": str(build.tokenizer_folder(column)), "engine": REFERENCE}
        tokenizers.append(msgspec.convert(msgspec.structs.asdict(facts) | variation | local, Tokenizer))
    return with_punkt(Job(recipe, Folders(build.manifest_dir, build.manifest_dir, scratch), tuple(tokenizers)))


def _sample(build: FinishedBuild, rows: int, seed: int) -> dict[tuple[int, int], list[_Written]]:
    """One document from each of some rows, by source and file."""
    rng = np.random.default_rng(seed)
    by_file = defaultdict(list)
    opened, reader = None, None
    for part, row in pick_rows(build.parts, rows, seed):
        if reader is None or part is not opened:
            opened, reader = part, part.open()
        records, stored = part.trace.row(row), reader.read(row, row + 1)
        at = rng.integers(len(records))
        origin = records[at]["origin"]
        span = slice(*document_borders(records, len(stored.ids.values))[at : at + 2])
        by_file[int(origin["source"]), int(origin["file"])].append(
            _Written(part, row, records[at], *_real(stored, span))
        )
    return by_file


def _real(stored: StoredRows, span: slice) -> tuple[Array, Array | None]:
    real = np.arange(span.start, span.stop)
    if stored.real is not None:
        real = real[stored.real[span]]
    return stored.ids.values[real], None if stored.learned is None else stored.learned[real]


def _listing(build: FinishedBuild, job: Job, source: int) -> Listing:
    """A relative path is looked for where the build ran, and else here."""
    if is_remote(job, source):
        raise TokenmillError(f"{job.recipe.sources[source].path} is not on this machine")
    try:
        with chdir(json.loads(build.locate(RUN).read_bytes())["directory"]):
            return list_source(job, source)
    except (TokenmillError, OSError, LookupError, TypeError, ValueError):  # run.json too may be lost or damaged.
        return list_source(job, source)


def _same_file(listing: Listing, described: InputRecord) -> int | None:
    wanted = described.name, described.size
    return next((number for number, file in enumerate(listing.files) if (file.name, file.size) == wanted), None)


def _compare_file(
    job: Job, source: int, listing: Listing, file: int, written: list[_Written], comparison: Comparison
) -> None:
    name = listing.files[file].name
    records = records_at(job, source, listing, file, sorted({int(each.record["origin"]["line"]) for each in written}))
    columns = _encode(job, records.columns, held_out=False) if len(records.lines) else []
    exact = _encode(job, records.columns, held_out=True) if columns and job.recipe.has_dropout else columns
    hashes = combine_hashes([column.hashes for column in columns]) if columns else np.empty((0, 2))
    for each in written:
        line = each.record["origin"]["line"]
        # The text is found by its hash, so an edit can never pass for a fault of the output.
        found = np.flatnonzero((records.lines == line) & (hashes == each.record["hash"]).all(axis=1))
        if not len(found):
            comparison.skipped[f"{name} has changed"] += 1
        elif _matches(job, each, *_document(columns if each.part.split == "train" else exact, found[0])):
            comparison.matched += 1
        else:
            row = f"{each.part.name}: row {each.part.first_row + each.row} of {each.part.split}"
            comparison.problems.append(
                f"{row} has BPE dropout, which is for training data only. Build again."
                if _matches(job, each, *_document(columns, found[0]))
                else f"{row} is not what the reference makes of {name}, line {line}."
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


def _matches(job: Job, written: _Written, ids: Array, mask: Array | None) -> bool:
    offset, length = int(written.record["offset"]), int(written.record["length"])
    expected, found = ids[offset : offset + length], written.ids
    if len(found) > length:
        # The packing has put special tokens of its own among the document's.
        marks = [
            mark for each in job.tokenizers for mark in (each.bos, each.eos, each.cls, each.sep) if mark is not None
        ]
        expected, found = expected[~np.isin(expected, marks)], found[~np.isin(found, marks)]
    if mask is None or written.learned is None:
        return np.array_equal(expected, found)
    return np.array_equal(expected, found) and np.array_equal(written.learned, mask[offset : offset + length])
