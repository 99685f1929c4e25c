"""What the report says, apart from how it looks. Every string in it is plain text."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from tokenmill.engine.inspect.report.findings import (
    bytes_per_token,
    document_lengths,
    findings,
    padding_rate,
    ratio,
    unknown_rate,
)
from tokenmill.engine.storage.manifest import Manifest, SourceRecord

_MAX_BARS = 12
_MAX_FINDINGS = 20
_MAX_SOURCES = 200


@dataclass
class ReportTable:
    title: str
    columns: list[str]
    rows: list[list[Any]]
    """A name, then counts, or other figures as text."""

    @property
    def cells(self) -> list[list[str]]:
        return [[f"{cell:,}" if isinstance(cell, int) else cell for cell in row] for row in self.rows]


@dataclass
class Bar:
    label: str
    value: float
    caption: str


@dataclass
class Plot:
    title: str
    bars: list[Bar]


@dataclass
class Content:
    about: str
    figures: dict[str, str]
    findings: list[str]
    splits: ReportTable
    ledger: ReportTable
    sources: ReportTable
    stages: ReportTable
    shares: Plot
    lengths: Plot
    seconds: Plot


def describe(manifest: Manifest, run: dict[str, Any]) -> Content:
    found, stages = findings(manifest), run.get("stages", {})
    if len(found) > _MAX_FINDINGS:
        found[_MAX_FINDINGS:] = [f"{len(found) - _MAX_FINDINGS:,} more findings are left out."]
    splits = [
        [name, split.documents, split.tokens, split.rows, sum(len(part.files) for part in split.parts)]
        for name, split in manifest.splits.items()
    ]
    tasks = [[name, each["computed"], each["cached"], f"{each['seconds']:,.2f}"] for name, each in stages.items()]
    return Content(
        about=_about(manifest),
        figures=_figures(manifest),
        findings=found,
        splits=ReportTable("Splits", ["split", "documents", "tokens", "rows", "files"], splits),
        ledger=_ledger(manifest),
        sources=_sources(manifest),
        stages=ReportTable("Tasks by stage", ["stage", "computed", "cached", "seconds"], tasks),
        shares=_shares(manifest),
        lengths=_lengths(manifest),
        seconds=Plot(
            "Time per stage, summed over workers",
            [Bar(name, each["seconds"], f"{each['seconds']:,.2f} s") for name, each in stages.items()],
        ),
    )


def _about(manifest: Manifest) -> str:
    recipe = manifest.recipe
    facts = [
        f"format {manifest.format['name']}",
        f"packing {manifest.format['packing']}",
        recipe["seq_len"] and f"rows of {recipe['seq_len']:,}",
        f"tokenizer {' and '.join(dict.fromkeys(each.name for each in manifest.tokenizers))}",
        recipe["dedup"] and "deduplicated",
        recipe["shuffle"] and f"shuffled with seed {recipe['seed']}",
    ]
    return ", ".join(filter(None, facts))


def _figures(manifest: Manifest) -> dict[str, str]:
    tokens = manifest.tokens
    figures = {
        "documents": f"{manifest.documents.written:,}",
        "tokens": f"{tokens.written:,}",
        "bytes per token": f"{bytes_per_token(manifest):.2f}",
        "padding": f"{padding_rate(manifest):.2%}",
        "unknown tokens": f"{unknown_rate(manifest):.3%}",
    }
    if manifest.recipe["chat"]:
        figures["trained tokens"] = f"{ratio(tokens.trained, tokens.written):.1%}"
    return figures


def _ledger(manifest: Manifest) -> ReportTable:
    units = manifest.documents, manifest.tokens
    rows = [[name, *(getattr(unit, name) for unit in units)] for name in ("read", "added", "repeated")]
    for reason in units[0].dropped | units[1].dropped:
        rows.append([f"dropped: {reason}", *(unit.dropped.get(reason, 0) for unit in units)])
    rows.append(["written", *(unit.written for unit in units)])
    return ReportTable("From input to output", ["entry", "documents", "tokens"], rows)


def _sources(manifest: Manifest) -> ReportTable:
    rows = []
    for source in manifest.inputs[:_MAX_SOURCES]:
        documents = source.documents
        row = {
            "source": source.source,
            "read": documents.read,
            "dropped": sum(documents.dropped.values()),
            "written": documents.written,
            "tokens": source.tokens.written,
            "share": f"{_share(manifest, source):.1%}",
        }
        if source.weight is not None:
            row["weight"] = f"{source.weight:.1%}"
        if manifest.mix:
            row["epochs"] = f"{source.epochs or 0:.2f}"
        rows.append(row | {"bytes/token": f"{bytes_per_token(source):.2f}", "unknown": f"{unknown_rate(source):.3%}"})
    total = len(manifest.inputs)
    title = "Sources" if total == len(rows) else f"The first {len(rows)} of {total:,} sources"
    return ReportTable(title, list(rows[0]), [list(row.values()) for row in rows])


def _share(manifest: Manifest, source: SourceRecord) -> float:
    """Of the training tokens in a mix, since that is what weights are about, and otherwise of all."""
    if manifest.mix:
        return source.share or 0
    return ratio(source.tokens.written, manifest.tokens.written)


def _shares(manifest: Manifest) -> Plot:
    ranked = sorted(((each.source, _share(manifest, each)) for each in manifest.inputs), key=lambda each: -each[1])
    if len(ranked) > _MAX_BARS:
        rest = ranked[_MAX_BARS - 1 :]
        ranked[_MAX_BARS - 1 :] = [(f"{len(rest):,} others", sum(share for _, share in rest))]
    title = "Share of training tokens by source" if manifest.mix else "Share of tokens by source"
    return Plot(title, [Bar(name, share, f"{share:.1%}") for name, share in ranked])


def _lengths(manifest: Manifest) -> Plot:
    counts = document_lengths(manifest) or Counter({0: 0})
    bars = []
    for bits in range(min(counts).bit_length(), max(counts).bit_length() + 1):
        low = (1 << bits) >> 1
        bars.append(Bar(f"{low:,} – {2 * low - 1:,}" if low > 1 else str(low), counts[low], f"{counts[low]:,}"))
    return Plot("Documents by length in tokens", bars)
