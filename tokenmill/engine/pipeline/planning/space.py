"""Whether the disks can hold a build."""

import math
import shutil
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import repeat
from pathlib import Path

import numpy as np
from msgspec import Struct, structs

from tokenmill.engine.core.disk import nearest_existing, size_on_disk
from tokenmill.engine.core.display import format_size
from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.encode.settings import TokenizeSettings
from tokenmill.engine.formats.base import Format
from tokenmill.engine.output import staging
from tokenmill.engine.pipeline.planning.estimate import Estimate
from tokenmill.engine.recipe.job import Job
from tokenmill.engine.shaping import shuffle
from tokenmill.engine.shaping.external_sort import FAN_IN
from tokenmill.engine.sources import Listing
from tokenmill.engine.sources.backends.remote import backend_of
from tokenmill.engine.sources.from_recipe import download_settings
from tokenmill.engine.sources.model import File
from tokenmill.engine.sources.settings import DownloadSettings
from tokenmill.engine.storage import store
from tokenmill.engine.storage.manifest import read_manifest

# An estimate may be off, and a build that could have finished must never be refused.
_CERTAIN_SHARE = 0.8
_MAX_INFLATION = 8
_MAX_PADDING = 16
_PLAIN_ENDINGS = (".jsonl", ".json", ".txt", ".csv", ".tsv", ".arrow")


class Space(Struct):
    """In bytes."""

    output: int
    cache: int
    """What the cache gains."""
    temporary: int
    """Gone when the build ends."""
    hub_cache: int = 0
    """What the Hugging Face cache gains."""


def space_for(estimate: Estimate, uncached: float) -> Space:
    """`uncached` is how many bytes the store gains."""
    job = estimate.job
    downloads, from_hub = _to_download(job, estimate.listings)
    shuffled = estimate.total("stored") * np.dtype(job.dtype).itemsize * job.recipe.shuffle
    shuffled *= max(1, math.ceil(math.log(max(1, shuffled / shuffle.CAPACITY), FAN_IN)))  # One copy for each level.
    return Space(round(estimate.total("bytes")), round(uncached) + downloads, round(shuffled), from_hub)


def _to_download(job: Job, listings: list[Listing]) -> tuple[int, int]:
    """The bytes that downloads add to the build's cache, and those that they add to a backend's own."""
    in_cache, elsewhere = dict[object, int](), dict[object, int]()
    for settings, file in _remote_files(job, listings):
        backend = backend_of(file)
        # Files may share a copy, as those do that a new commit leaves as they were.
        path = backend.copy_path(settings, file)
        if not backend.local_copy(settings, file) and not (path and path.exists()):
            sizes = in_cache if backend.folder(settings).is_relative_to(job.folders.cache) else elsewhere
            sizes[path or file.path] = file.size
    return sum(in_cache.values()), sum(elsewhere.values())


def _remote_files(job: Job, listings: list[Listing]) -> Iterator[tuple[DownloadSettings, File]]:
    for number, listing in enumerate([] if job.recipe.streaming else listings):
        if files := [side for side in _sides([listing]) if side.is_remote]:
            yield from zip(repeat(download_settings(job, number)), files)


def _sides(listings: list[Listing]) -> list[File]:
    return [side for listing in listings for file in listing.files for side in file.sides]


def _hub_cache(job: Job) -> Path:
    from tokenmill.engine.sources.backends.hub import BACKEND

    return BACKEND.folder(download_settings(job, 0))


def certain(estimate: Estimate, space: Space) -> Space:
    """A sample cannot tell how much of a corpus is copies, which are stored but never written."""
    recipe = estimate.job.recipe
    is_unknown = recipe.dedup and not (estimate.exact or recipe.token_budget)
    return structs.replace(space, output=0, temporary=0) if is_unknown else space


def shortage(job: Job, space: Space) -> str | None:
    """What to tell the user if the build clearly does not fit."""
    folders = job.folders
    made = size_on_disk(staging.current(folders).staging) + _reusable_output(job)
    option = "--work-dir" if folders.remote_out or folders.remote_cache else "--out or --cache-dir"
    uses = [(_hub_cache(job), space.hub_cache, "--hub-cache-dir")] if space.hub_cache else []
    uses += [(folders.cache, space.cache, option), (folders.out, space.output + space.temporary, option)]
    disks = defaultdict(list)
    for use in uses:
        disks[nearest_existing(use[0]).stat().st_dev].append(use)
    for on_disk in disks.values():
        places, sizes, options = zip(*on_disk, strict=True)
        free, there = free_space(places[-1]), made if folders.out in places else 0
        if sum(sizes) * _CERTAIN_SHARE > free + there:
            return (
                f"The disk that holds {places[-1]} has {format_size(free)} free, but the build needs about "
                f"{format_size(sum(sizes) - there)} more there. Free some space (`tokenmill clean DIR` frees an "
                f"earlier build's cache), or put {' or '.join(dict.fromkeys(options))} on another disk."
            )
    return None


def is_roomy(job: Job, listings: list[Listing]) -> bool:
    """Whether the disks have far more room than such input usually needs. This reads no input."""
    recipe = job.recipe
    sides = _sides(listings)
    text = sum(side.size * (1 if side.name.endswith(_PLAIN_ENDINGS) else _MAX_INFLATION) for side in sides)
    tokens = text if job.tokenizer.vocab_size < 1000 else text // 2
    written = recipe.token_budget or round(tokens * recipe.max_epochs)
    padded = written * (_MAX_PADDING if recipe.padded and recipe.packing_spec.cuts_apart else 1)
    stored = (tokens + written * recipe.shuffle) * np.dtype(job.dtype).itemsize
    remote = list(_remote_files(job, listings))
    folders = {job.folders.out, job.folders.cache, *(backend_of(file).folder(settings) for settings, file in remote)}
    needed = sum(file.size for _, file in remote) + stored + Format.of(job).estimated_size(padded)
    return needed < min(map(free_space, folders))


def check_space(job: Job, listings: list[Listing]) -> None:
    try:
        estimate = Estimate.sampled(job, listings).mixed()
    except TokenmillError:
        return  # The build will meet this fault too, and knows more about it.
    # A copied input is found in the store only once it is read, so any entry there may be one of this build's.
    stored = size_on_disk(store.store_folder(TokenizeSettings.of(job)))
    uncached = sum(trial.read["bytes"] for trial in estimate.trials) - stored
    if problem := shortage(job, certain(estimate, space_for(estimate, max(0, uncached)))):
        raise TokenmillError(problem)


def free_space(folder: Path) -> float:
    usage = shutil.disk_usage(nearest_existing(folder))
    return usage.free if usage.total else float("inf")  # Some network file systems report only zeros.


def _reusable_output(job: Job) -> int:
    """A rebuild of the same recipe keeps the files that come out the same."""
    with suppress(TokenmillError):
        manifest = read_manifest(job.folders.manifest_dir)
        if manifest.recipe == job.recipe.data_settings():
            return sum(file.size for file in manifest.files if (job.folders.manifest_dir / file.path).exists())
    return 0
