"""A source's own splits: what its files' names say, and which of them are read."""

import re
from typing import NamedTuple

from tokenmill.engine.errors import TokenmillError
from tokenmill.engine.sources.picking import format_of
from tokenmill.engine.sources.places import Entry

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


def _mark(entry: Entry, depth: int) -> _Mark | None:
    name = entry.parts[depth].lower()
    if not (word := _WORD.search(name)):
        return None
    before, after = name[: word.start()], name[word.end() :]
    bare = not _NUMBERING.sub("", before + after.partition(".")[0])
    return _Mark(_SPLITS[word[0]], _NUMBERING.sub("", f"{before}/{after}"), bare)


def name_splits(entries: list[Entry]) -> None:
    """Give each entry that has no split the one that its path shows.

    Among documents, such as source code or "blood test.txt", the word alone proves nothing: there must be
    training files that are named alike.
    """
    marks = [[_mark(entry, depth) for depth in range(len(entry.parts))] for entry in entries]
    training = {mark.rest for each in marks for mark in each if mark and mark.split == "train"}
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
                of_records = format not in (None, "text") and (mark.bare or bool(training))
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


def choose(source: str, present: list[str], wanted: list[str] | None, *, keep: bool, declared: bool) -> list[str]:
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
