"""Sources that stay apart, and the file that Megatron's trainer takes as --per-split-data-args-path."""

import os
import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec

from tokenmill.engine.formats.megatron import data_arguments, evaluation_arguments
from tokenmill.engine.recipe import Recipe
from tokenmill.engine.recipe.job import Job
from tokenmill.engine.shaping.mix import shares
from tokenmill.engine.shaping.separate import source_groups
from tokenmill.engine.storage.manifest import SetRecord, SplitRecord

BLEND = "blend.json"
_MEGATRON_SPLITS = {"train": "train", "validation": "valid", "test": "test"}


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
        _Prefix(one.files.stream.split, one.files.stream.group, one.counts.get("tokens", 0), one.data[0].path)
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
    wanted = dict(
        zip(source_groups([source.path for source in recipe.public().sources]), shares(recipe.weights), strict=True)
    )
    totals = Counter[str]()
    for prefix in prefixes:
        totals[prefix.group] += prefix.tokens
    return [wanted[prefix.group] * prefix.tokens / totals[prefix.group] for prefix in prefixes]


def usage(job: Job, splits: Mapping[str, SplitRecord], fingerprint: str) -> str:
    """Megatron's arguments, given the manifest's splits."""
    if not job.folders.remote_out:
        return shlex.join(
            ["--per-split-data-args-path", str(job.folders.manifest_dir / BLEND), *evaluation_arguments(splits)]
        )
    # Megatron cannot open the file in a bucket, so the line holds what the file does.
    prefixes = [
        _Prefix(split, part.group, part.counts.get("tokens", 0), part.files[0])
        for split, described in splits.items()
        for part in described.parts
    ]
    return shlex.join(data_arguments(job, _blends(job, prefixes), fingerprint))
