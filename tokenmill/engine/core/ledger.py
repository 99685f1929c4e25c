"""Where every document and token went."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from tokenmill.engine.core.arrays import Array

Counts = dict[str, int]
"""Counts by dotted name, such as "documents.dropped.empty". A ledger's names start with a source's number."""


class Ledger(Counter[str]):
    """Counts per source. Tasks pass it around as plain `Counts`, and `update` adds them up."""

    def add(self, source: int, counts: Mapping[str, int]) -> None:
        self.update({f"{source}.{name}": int(count) for name, count in counts.items() if count})

    def add_each(self, name: str, sources: Array, amounts: Array | None = None) -> None:
        """Count one, or its amount, for each entry of `sources`."""
        counts = np.bincount(sources, amounts)
        for source in np.flatnonzero(counts).tolist():
            self.add(source, {name: counts[source]})

    def drop(self, reason: str, sources: Array, tokens: Array) -> None:
        """Count whole documents as dropped, given the source and length of each."""
        self.add_each(f"documents.dropped.{reason}", sources)
        self.add_each(f"tokens.dropped.{reason}", sources, tokens)

    def drop_marked(self, marks: Mapping[str, Array], sources: Array, tokens: Array) -> Array:
        """Count each marked document under the first reason that marks it. Returns which documents stay."""
        kept = np.ones(len(sources), bool)
        for reason, marked in marks.items():
            self.drop(reason, sources[marked & kept], tokens[marked & kept])
            kept &= ~marked
        return kept

    def report(self) -> dict[str, Any]:
        """The nested form that the manifest holds, summed over the sources."""
        totals = Counter[str]()
        for name, count in self.items():
            totals[name.partition(".")[2]] += count
        return nested(totals)

    def by_source(self, sources: int) -> list[dict[str, Any]]:
        """The same form for each of so many sources."""
        owned: list[Counts] = [{} for _ in range(sources)]
        for name, count in self.items():
            owner, _, rest = name.partition(".")
            owned[int(owner)][rest] = count
        return list(map(nested, owned))


def nested(counts: Mapping[str, int]) -> dict[str, Any]:
    report: dict[str, Any] = {
        unit: {"read": 0, "added": 0, "repeated": 0, "written": 0, "dropped": {}} for unit in ("documents", "tokens")
    }
    for name, count in sorted(counts.items()):
        *branches, leaf = name.split(".")
        node = report
        for branch in branches:
            node = node.setdefault(branch, {})
        node[leaf] = count
    return report


def describe_drops(dropped: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {reason}" for reason, count in dropped.items())
