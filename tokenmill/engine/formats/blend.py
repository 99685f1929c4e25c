"""Sources that stay apart, and the file that Megatron's trainer takes as --per-split-data-args-path."""

import os
import re
import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import msgspec

from tokenmill.engine.formats.megatron import data_arguments, evaluation_arguments
from tokenmill.engine.output.merge import SetRecord
from tokenmill.engine.recipe import Recipe
from tokenmill.engine.recipe.job import Job
from tokenmill.engine.shaping.mix import shares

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


class _Prefix(NamedTuple):
    split: str
    group: str
    tokens: int
    path: str
    """Of its .bin, from the output's home."""


def blend_files(job: Job, sets: Sequence[SetRecord]) -> dict[str, bytes]:
    if not job.recipe.separate_sources:
        return {}
    prefixes = [
        _Prefix(one.files.stream.split, one.files.stream.group, one.counts.get("tokens", 0), one.records[0].path)
        for one in sets
    ]
    blends = _blends(job, prefixes)
    named = {
        name: list(map(job.folders.shown, blends.get(split, []))) or None for split, name in _MEGATRON_SPLITS.items()
    }
    return {BLEND: msgspec.json.format(msgspec.json.encode(named)) + b"\n"}


def _blends(job: Job, prefixes: Sequence[_Prefix]) -> dict[str, list[str]]:
    blends = {}
    for split in dict.fromkeys(prefix.split for prefix in prefixes):
        members = [prefix for prefix in prefixes if prefix.split == split]
        words = [os.path.normpath(job.folders.manifest_dir / prefix.path).removesuffix(".bin") for prefix in members]
        # Without weights Megatron takes each file once, as held-out data should be.
        if split == "train" and job.recipe.weights:
            pairs = zip(_weights(job.recipe, members), words, strict=True)
            words = [word for weight, path in pairs for word in (f"{weight:.9g}", path)]
        blends[split] = words
    return blends


def _weights(recipe: Recipe, prefixes: Sequence[_Prefix]) -> list[float]:
    """Each source's share, divided among its files by their tokens."""
    wanted = dict(zip(source_groups(recipe), shares(recipe.weights), strict=True))
    totals = Counter[str]()
    for prefix in prefixes:
        totals[prefix.group] += prefix.tokens
    return [wanted[prefix.group] * prefix.tokens / totals[prefix.group] for prefix in prefixes]


def usage(job: Job, splits: Mapping[str, Any], fingerprint: str) -> str:
    """Megatron's arguments, given the manifest's splits."""
    if not job.folders.remote_out:
        return shlex.join(
            ["--per-split-data-args-path", str(job.folders.manifest_dir / BLEND), *evaluation_arguments(splits)]
        )
    # Megatron cannot open the file in a bucket, so the line holds what the file does.
    prefixes = [
        _Prefix(split, part["group"], part["counts"].get("tokens", 0), part["files"][0])
        for split, described in splits.items()
        for part in described["parts"]
    ]
    return shlex.join(data_arguments(job, _blends(job, prefixes), fingerprint))
