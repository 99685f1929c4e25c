"""Sources that stay apart, and the file that Megatron's trainer takes as --per-split-data-args-path."""

import os
import re
import shlex
from collections import Counter
from collections.abc import Sequence
from pathlib import PurePosixPath

import msgspec

from tokenmill.engine.job import Job
from tokenmill.engine.order.mix import shares
from tokenmill.engine.output.merge import SetRecord
from tokenmill.engine.recipe import Recipe

BLEND = "blend.json"
_MEGATRON_SPLITS = {"train": "train", "validation": "valid", "test": "test"}


def source_groups(recipe: Recipe) -> list[str]:
    """What each source's files are called. The number keeps sources of the same name apart."""
    groups = []
    for number, source in enumerate(recipe.public().sources):
        words = (re.sub(r"[^A-Za-z0-9]+", "-", part.partition(".")[0]) for part in PurePosixPath(source.path).parts)
        name = [str(number), *filter(None, (word.strip("-") for word in words))][-1]
        groups.append(f"{number:02d}-{name[:40]}")
    return groups


def blend_files(job: Job, sets: Sequence[SetRecord]) -> dict[str, bytes]:
    if not job.recipe.separate_sources:
        return {}
    blend = {}
    for split, name in _MEGATRON_SPLITS.items():
        members = [each for each in sets if each.files.stream.split == split]
        paths = (os.path.normpath(job.folders.home / each.records[0].path) for each in members)
        prefixes = [job.folders.shown(path).removesuffix(".bin") for path in paths]
        # Without weights Megatron takes each file once, as held-out data should be.
        if split == "train" and job.recipe.weights:
            pairs = zip(_weights(job.recipe, members), prefixes, strict=True)
            prefixes = [word for weight, prefix in pairs for word in (f"{weight:.9g}", prefix)]
        blend[name] = prefixes or None
    return {BLEND: msgspec.json.format(msgspec.json.encode(blend)) + b"\n"}


def _weights(recipe: Recipe, sets: Sequence[SetRecord]) -> list[float]:
    """Each source's share, divided among its files by their tokens."""
    wanted = dict(zip(source_groups(recipe), shares(recipe.weights), strict=True))
    totals = Counter[str]()
    for each in sets:
        totals[each.files.stream.group] += each.counts["tokens"]
    return [wanted[each.files.stream.group] * each.counts["tokens"] / totals[each.files.stream.group] for each in sets]


def usage(job: Job) -> str | None:
    if not job.recipe.separate_sources:
        return None
    return shlex.join(["--per-split-data-args-path", job.folders.shown(job.folders.home / BLEND)])
