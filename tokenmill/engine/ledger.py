"""Where every document and token went."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from tokenmill.engine.arrays import Array

Counts = dict[str, int]
"""Counts by dotted name, such as "documents.dropped.empty". A ledger's names start with a source's number."""


class Ledger(Counter[str]):
    """Counts per source. Tasks pass it around as plain `Counts`, and `update` adds them up."""

    def add(self, source: int, counts: Mapping[str, int]) -> None:
        self.update({f"{source}.{name}": int(count) for name, count in counts.items() if count})

    def add_each(self, name: str, sources: Array, amounts: Array | None = None) -> None:
        """Count one, or its amount, for each entry of `sources`."""
        for source, count in enumerate(np.bincount(sources, amounts)):
            self.add(source, {name: count})

    def drop(self, reason: str, sources: Array, tokens: Array) -> None:
        """Count whole documents as dropped, given the source and length of each."""
        self.add_each(f"documents.dropped.{reason}", sources)
        self.add_each(f"tokens.dropped.{reason}", sources, tokens)

    def report(self, source: int | None = None) -> dict[str, Any]:
        """The nested form that the manifest holds, for one source or for all."""
        report: dict[str, Any] = {
            unit: {"read": 0, "added": 0, "repeated": 0, "written": 0, "dropped": {}}
            for unit in ("documents", "tokens")
        }
        for name, count in sorted(self.items(), key=lambda item: item[0].partition(".")[2]):
            owner, *branches, leaf = name.split(".")
            if source is None or int(owner) == source:
                node = report
                for branch in branches:
                    node = node.setdefault(branch, {})
                node[leaf] = node.get(leaf, 0) + count
        return report


def imbalances(report: Mapping[str, Any]) -> list[str]:
    """The ways in which read + added + repeated differs from written + dropped."""
    problems = []
    for unit in ("documents", "tokens"):
        counts = report[unit]
        came = counts["read"] + counts["added"] + counts["repeated"]
        went = counts["written"] + sum(counts["dropped"].values())
        if came != went:
            problems.append(f"{came:,} {unit} came in, but {went:,} were written or dropped")
    return problems


def describe_drops(report: Mapping[str, Any]) -> str:
    return ", ".join(f"{count:,} {reason}" for reason, count in report["documents"]["dropped"].items())
