"""`tokenmill plan`: what a build would make, cost and fail on. Writes no output."""

import math
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec import Struct

from tokenmill.engine.core.disk import nearest_existing
from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.core.splits import FileSet, Stream
from tokenmill.engine.encode.sentences.punkt import with_punkt
from tokenmill.engine.formats.base import Format
from tokenmill.engine.output.staging import full_layout
from tokenmill.engine.pipeline.planning.estimate import Estimate
from tokenmill.engine.pipeline.planning.space import Space, certain, free_space, shortage, space_for
from tokenmill.engine.pipeline.resolve import tokenizer_paths, with_tokenizers
from tokenmill.engine.pipeline.totals import TokenizeTotals, check_control_strings
from tokenmill.engine.recipe import Recipe
from tokenmill.engine.recipe.job import Folders, Job
from tokenmill.engine.shaping.emptiness import glob_hint
from tokenmill.engine.sources import Listing
from tokenmill.engine.sources.listing.source import list_all, list_source, without_own_output
from tokenmill.engine.storage.cache import is_cache
from tokenmill.engine.storage.previous import Previous
from tokenmill.engine.tokenizers.resolving import resolve_columns
from tokenmill.engine.tokenizers.settings import settings_by_column

_START_SECONDS = 4  # For Prefect to start and to exit.
_DISK_BYTES_PER_SECOND = 500e6
_LEEWAY = 1.1


class PlannedSource(Struct):
    source: str
    files: int
    bytes: int
    cached: float = 0
    """The share of it that need not be tokenized."""
    documents: int = 0
    tokens: int = 0
    epochs: float = 1


class Plan(Struct, kw_only=True):
    ok: bool = False
    problems: list[str] = []
    notes: list[str] = []
    exact: bool = False
    """The sample was all of the input."""
    up_to_date: bool = False
    sources: list[PlannedSource] = []
    documents: int | None = None
    tokens: int | None = None
    padding: int | None = None
    splits: dict[str, dict[str, int]] = {}
    dropped: dict[str, int] = {}
    disk: Space | None = None
    free: int | None = None
    seconds: float | None = None
    workers: int
    engine: str | None = None


def make_plan(recipe: Recipe, cores: int) -> Plan:
    recipe = without_own_output(recipe)
    plan, folders = Plan(workers=recipe.workers or cores), Folders.of(recipe)
    with TemporaryDirectory(prefix="tokenmill-plan-") as scratch:
        job = Job(recipe, folders if is_cache(folders.cache, folders) else replace(folders, cache=Path(scratch)))
        with _noting(plan):
            _check_folders(job, folders)
        # Only a build reads the blocks that hold secrets, since that takes a server.
        unread = [
            name for name in (secret.partition("=")[0] for secret in recipe.secret or ()) if name not in os.environ
        ]
        listings: list[Listing] = []
        with _noting(plan), suppress(_Unlisted):
            job, listings = list_all(job, partial(_list_each, plan, unread))
            recipe = job.recipe
        for source, listing in zip(recipe.public().sources, listings, strict=False):
            size = sum(side.size for file in listing.files for side in file.sides)
            plan.sources.append(PlannedSource(source.path, len(listing.files), size))
            plan.notes += listing.notes
        if recipe.trained_columns:
            plan.notes.append(
                "The tokenizer is yet to be trained, which is not tried here. Bytes stand in for its tokens."
            )
            job = _with_stand_in(job)
        found = None
        with _noting(plan, unread):
            found = resolve_columns(settings_by_column(job))
        if found:
            plan.engine = "+".join(dict.fromkeys(tokenizer.engine for tokenizer in found))
            with _noting(plan):
                job = with_tokenizers(job, found, plan.notes)
                if not folders.remote_out and not recipe.trained_columns:
                    Previous(folders).check_not_overwriting(tokenizer_paths(job))
                job = job if recipe.train_punkt else with_punkt(job)
                if len(listings) == len(recipe.sources):
                    _fill_in(plan, Estimate.sampled(job, listings), folders, min(plan.workers, cores))
    plan.ok = not plan.problems
    return plan


class _Unlisted(Exception):
    """Some source could not be listed, and the plan says why."""


def _list_each(plan: Plan, unread: Sequence[str], job: Job) -> list[Listing]:
    listings = []
    for number, source in enumerate(job.recipe.sources):
        paths = f"{source.path} {job.recipe.option(source, 'target')}"
        with _noting(plan, unread if "://" in paths or "${" in paths else ()):
            listings.append(list_source(job, number))
    if len(listings) < len(job.recipe.sources):
        raise _Unlisted
    return listings


@contextmanager
def _noting(plan: Plan, unread: Sequence[str] = ()) -> Iterator[None]:
    """`unread` names the secrets for lack of which the work may fail here, and not in a build."""
    try:
        yield
    except (TokenmillError, OSError) as error:
        if unread:
            plan.notes.append(f"Not checked, since plan reads no --secret ({', '.join(unread)}): {error}")
        else:
            plan.problems.append(str(error))


def _check_folders(job: Job, folders: Folders) -> None:
    for folder, option in ((folders.out, "--out"), (folders.cache, "--cache-dir")):
        nearest = nearest_existing(folder)
        if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
            raise TokenmillError(f"{nearest} is not a folder that you can write to. Choose another {option}.")
    if not folders.remote_out:
        Previous(folders).check_at_start(job.recipe.name)


def _with_stand_in(job: Job) -> Job:
    """Bytes in place of a model that only the build can make. What counts tokens cannot be judged with them."""
    unset = ["vocab_size", "target_vocab_size", "min_tokens", "max_tokens", "token_budget", "eos_token", "pad_token"]
    update = dict.fromkeys(unset) | {"tokenizer": "bytes", "bpe_dropout": 0, "target_bpe_dropout": 0}
    update |= {"target_tokenizer": "bytes" if job.recipe.paired else None, "sentencepiece_legacy": False}
    return job.with_options(**update)


def _fill_in(plan: Plan, estimate: Estimate, folders: Folders, cores: int) -> None:
    job = estimate.job
    plan.exact = estimate.exact
    plan.problems += _foreseen_faults(estimate, plan.exact)
    with _noting(plan):
        _check_control_strings(estimate)
    with _noting(plan):
        estimate = _mixed(estimate, plan)
    if job.recipe.dedup and not plan.exact:
        plan.notes.append("A sample holds few of the copies, so --dedup may drop more than is shown.")

    dropped, uncached, seconds = Counter[str](), 0.0, estimate.total("seconds")
    for number, (source, trial) in enumerate(zip(plan.sources, estimate.trials, strict=True)):
        source.cached, source.epochs = round(estimate.cached_share(number), 4), round(estimate.epochs[number], 4)
        source.documents, source.tokens = (
            round(sum(figures[unit] for _, figures in estimate.of_source(number))) for unit in ("documents", "tokens")
        )
        dropped.update({reason: round(count) for reason, count in trial.dropped.items()})
        dropped["mix"] += round(trial.splits["train"]["documents"] * max(0, 1 - estimate.epochs[number]))
        uncached += trial.read["bytes"] * (1 - source.cached)
        seconds += trial.read["seconds"] * (1 - source.cached)
    plan.splits = {
        split: {unit: round(figures[unit]) for unit in ("documents", "tokens", "rows", "padding")}
        for split, figures in estimate.splits.items()
    }
    plan.documents, plan.tokens, plan.padding = (round(estimate.total(n)) for n in ("documents", "tokens", "padding"))
    plan.dropped = dict(+dropped)
    plan.disk = space = space_for(estimate, uncached)
    plan.free = None if math.isinf(free := free_space(folders.out)) else round(free)
    if not plan.problems:
        with _noting(plan):
            _check_files(replace(job, folders=folders), plan)
    plan.up_to_date = not plan.problems and Previous(folders).is_current(TokenizeTotals(job, estimate.listings).key)
    if plan.up_to_date:
        plan.seconds = _START_SECONDS
        return
    writing = (space.output + space.cache + space.temporary) / _DISK_BYTES_PER_SECOND
    plan.seconds = round(_START_SECONDS + max(seconds / cores, writing), 1)
    job = replace(job, folders=folders)
    if problem := shortage(job, certain(estimate, space)):
        plan.problems.append(problem)
    elif problem := shortage(job, space):
        plan.notes.append(f"Unless --dedup drops enough, the build will fail: {problem}")


def _check_files(job: Job, plan: Plan) -> None:
    format, previous = Format.of(job), Previous(job.folders)
    for split, expected in plan.splits.items():
        asked = job.recipe.files_in(split) or 1
        if expected["rows"] * (1 if plan.exact else _LEEWAY) < asked > 1 and not format.allows_empty_files:
            raise TokenmillError(f"The {split} split has too few rows for {asked:,} files. Lower --files.")
        if not job.folders.remote_out and not job.recipe.separate_sources:
            previous.check_not_overwriting(full_layout(format, FileSet(Stream(split), 0, asked), {}))


def _mixed(estimate: Estimate, plan: Plan) -> Estimate:
    try:
        return estimate.mixed()
    except TokenmillError as error:
        if plan.exact:
            raise
        try:
            borderline = estimate.mixed(_LEEWAY)
        except TokenmillError:
            raise TokenmillError(f"Judging by a sample: {error}") from None
        plan.notes.append(f"This is too close for a sample to tell, but the build may fail: {error}")
        return borderline


def _check_control_strings(estimate: Estimate) -> None:
    documents = sum(trial.read["documents"] - trial.dropped.get("empty", 0) for trial in estimate.trials)
    holding = sum(trial.read["with_control_strings"] for trial in estimate.trials)
    check_control_strings(estimate.job.recipe, round(holding), round(documents))


def _foreseen_faults(estimate: Estimate, exact: bool) -> Iterator[str]:
    recipe, trials, hint = estimate.job.recipe, estimate.trials, glob_hint(estimate.job.recipe)
    for source, trial in zip(recipe.public().sources, trials, strict=True):
        if not any(figures["documents"] for figures in trial.splits.values()):
            drops = ", ".join(reason for reason, count in trial.dropped.items() if count) or "there are none"
            basis = "" if exact else ", judging by a sample"
            yield f"No documents would be left of {source.path}{basis} ({drops}).{hint}"
    for split in ("validation", "test"):
        if exact and estimate.splits and getattr(recipe, split) and split not in estimate.splits:
            yield f"The {split} split would be empty. Raise --{split}, or add data."
