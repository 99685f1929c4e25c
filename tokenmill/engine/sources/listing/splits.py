"""A source's own splits: what its files' names say, and which of them are read."""

import re
from collections import defaultdict
from posixpath import dirname, normpath
from typing import NamedTuple

from tokenmill.engine.core.display import some_names
from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.recipe import Recipe
from tokenmill.engine.sources.backends.base import FoundFile
from tokenmill.engine.sources.model import Listing
from tokenmill.engine.sources.patterns import split_glob
from tokenmill.engine.sources.readers import format_of, has_fields

_SPLITS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["validation", "valid", "val", "dev"], "validation"),
    **dict.fromkeys(["test", "testing", "eval", "evaluation"], "test"),
}
_WORD = re.compile(rf"(?<![a-z])(?:{'|'.join(_SPLITS)})(?![a-z])")
_NUMBERING = re.compile(r"(?<![a-z])(?:of|[0-9a-f]{8,})(?![a-z])|[-_. \d]")


class _Mark(NamedTuple):
    split: str
    rest: str
    """The name without the split's word and its numbering, which the other splits' files share."""
    bare: bool
    """The name says nothing else."""


def _mark(entry: FoundFile, depth: int) -> _Mark | None:
    name = entry.parts[depth].lower()
    if not (word := _WORD.search(name)):
        return None
    before, after = name[: word.start()], name[word.end() :]
    bare = not _NUMBERING.sub("", before + after.partition(".")[0])
    return _Mark(_SPLITS[word[0]], _NUMBERING.sub("", f"{before}/{after}"), bare)


def name_splits(entries: list[FoundFile]) -> None:
    """Give each entry that has no split the one that its path shows.

    Among documents, such as source code or "blood test.txt", the word alone proves nothing: there must be
    training files that are named alike.
    """
    marks = [[_mark(entry, depth) for depth in range(len(entry.parts))] for entry in entries]
    training = {mark.rest for own in marks for mark in own if mark and mark.split == "train"}
    unmarked = {
        (*entry.parts[:depth], _NUMBERING.sub("", entry.parts[depth].lower()))
        for entry, own in zip(entries, marks, strict=True)
        for depth, mark in enumerate(own)
        if not mark
    }
    for entry, own in zip(entries, marks, strict=True):
        format = format_of(entry.relative)
        in_train_folder = False
        for depth, mark in enumerate(own):
            if entry.split or not mark or (in_train_folder and not mark.bare):
                continue
            if mark.split == "train":
                in_train_folder |= mark.bare
            else:
                of_records = has_fields(format) and (mark.bare or bool(training))
                bare_file = bool(format) and mark.bare and depth == len(own) - 1
                namesake = (*entry.parts[:depth], mark.rest.replace("/", ""))
                has_namesake = bool(format) and " " not in entry.parts[depth] and namesake in unmarked
                if mark.rest in training or has_namesake or of_records or bare_file:
                    entry.split = mark.split
        entry.split = entry.split or "train"


def output_split(name: str) -> str:
    """Where a source's split, such as "test_sft", goes when it is kept."""
    word = _WORD.search(name.lower())
    return _SPLITS[word[0]] if word else "train"


def check_across_sources(recipe: Recipe, listings: list[Listing]) -> None:
    """What only all sources together show: that one is held-out data, or that nothing is held out."""
    held_out = _held_out_sources(recipe, listings) if len(listings) > 1 else {}
    if not recipe.keep_splits:
        if held_out and len(held_out) < len(listings):
            names = [recipe.sources[number].public().path for number in held_out]
            raise TokenmillError(
                f"Named like held-out data, but given beside training data: {some_names(names)}. Pass --keep-splits "
                "to keep such sources as their own splits, or --split all to train on them, or leave them out."
            )
        return
    for number, split in held_out.items():
        for file in listings[number].files:
            file.split = split if file.split == "train" else file.split
    if all(file.split == "train" for listing in listings for file in listing.files):
        raise TokenmillError(
            "--keep-splits found no validation or test file. Name them as in test.jsonl or wiki.valid.txt, "
            "or hold out a share with --validation or --test instead."
        )


def _held_out_sources(recipe: Recipe, listings: list[Listing]) -> dict[int, str]:
    """The split of each source whose files would all be held out, if the sources lay in one folder."""
    sources = recipe.public().sources
    roots = [normpath(split_glob(source.path)[0] or ".") for source in sources]
    folders = [
        dirname(root) if len(listing.files) == 1 and normpath(listing.files[0].name) == root else root
        for root, listing in zip(roots, listings, strict=True)
    ]
    siblings = defaultdict(set)
    for folder in folders:
        siblings[dirname(folder)].add(folder)
    by_source = []
    for folder, listing in zip(folders, listings, strict=True):
        # A folder's name counts only beside another's: ~/dev/a.jsonl is no validation file.
        base = dirname(folder) if len(siblings[dirname(folder)]) > 1 else folder
        ends = listing.files[0], listing.files[-1]
        by_source.append([FoundFile(normpath(file.name).removeprefix(f"{base}/"), file.sides[0]) for file in ends])
    name_splits([entry for entries in by_source for entry in entries])
    held_out = {}
    for number, (first, last) in enumerate(by_source):
        wanted = recipe.option(sources[number], "split") or []
        is_decided = "config" in listings[number].details or any(
            name == "all" or output_split(name) != "train" for name in wanted
        )
        says_train = any(output_split(word) == "train" for word in _WORD.findall(first.parts[-1].lower()))
        if first.split == last.split != "train" and not is_decided and not says_train:
            held_out[number] = first.split or ""
    return held_out


def choose_splits(
    source: str, present: list[str], wanted: list[str] | None, *, keep: bool, declared: bool
) -> list[str]:
    """The splits to read. `declared` ones are the publisher's, not inferred from the names of files."""
    listed = ", ".join(present)
    if wanted == ["all"] or (not wanted and len(present) == 1 and not declared):
        return present
    if wanted:
        chosen = [name if name in present else _SPLITS.get(name.lower(), name) for name in wanted]
        if missing := [name for name in chosen if name not in present]:
            raise TokenmillError(f"{source} has no split {missing[0]!r}. With --split, choose among: {listed}.")
        return chosen
    chosen = [name for name in present if _SPLITS.get(name) == "train" or (keep and name in _SPLITS)]
    if not chosen:
        raise TokenmillError(f"{source} has no train split. With --split, choose among: {listed}.")
    return chosen
