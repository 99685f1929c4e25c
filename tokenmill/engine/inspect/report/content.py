"""What the report says, apart from how it looks. Every string in it is plain text."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from tokenmill.engine.inspect.report.findings import (
    bytes_per_token,
    document_lengths,
    findings,
    padding_rate,
    ratio,
    unknown_rate,
)
from tokenmill.engine.inspect.rows import DecodedRow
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
class Report:
    manifest: Manifest
    run: dict[str, Any] = field(default_factory=dict)
    """What run.json says. Only `stages` and `seconds` need it."""
    samples: list[DecodedRow] = field(default_factory=list)

    @property
    def about(self) -> str:
        recipe, format = self.manifest.recipe, self.manifest.format
        facts = [
            f"format {format['name']}",
            f"packing {format['packing']}",
            recipe["seq_len"] and f"rows of {recipe['seq_len']:,}",
            f"tokenizer {' and '.join(dict.fromkeys(tokenizer.name for tokenizer in self.manifest.tokenizers))}",
            recipe["dedup"] and "deduplicated",
            recipe["shuffle"] and f"shuffled with seed {recipe['seed']}",
        ]
        return ", ".join(filter(None, facts))

    @property
    def figures(self) -> dict[str, str]:
        manifest = self.manifest
        figures = {
            "documents": f"{manifest.documents.written:,}",
            "tokens": f"{manifest.tokens.written:,}",
            "bytes per token": f"{bytes_per_token(manifest):.2f}",
            "padding": f"{padding_rate(manifest):.2%}",
            "unknown tokens": f"{unknown_rate(manifest):.3%}",
        }
        if manifest.recipe["chat"]:
            figures["trained tokens"] = f"{ratio(manifest.tokens.trained, manifest.tokens.written):.1%}"
        return figures

    @cached_property
    def findings(self) -> list[str]:
        found = findings(self.manifest)
        if len(found) > _MAX_FINDINGS:
            found[_MAX_FINDINGS:] = [f"{len(found) - _MAX_FINDINGS:,} more findings are left out."]
        return found

    @property
    def splits(self) -> ReportTable:
        rows = [
            [name, split.documents, split.tokens, split.rows, sum(len(part.files) for part in split.parts)]
            for name, split in self.manifest.splits.items()
        ]
        return ReportTable("Splits", ["split", "documents", "tokens", "rows", "files"], rows)

    @property
    def ledger(self) -> ReportTable:
        documents, tokens = self.manifest.documents, self.manifest.tokens
        rows = [[name, getattr(documents, name), getattr(tokens, name)] for name in ("read", "added", "repeated")]
        for reason in documents.dropped | tokens.dropped:
            rows.append([f"dropped: {reason}", documents.dropped.get(reason, 0), tokens.dropped.get(reason, 0)])
        rows.append(["written", documents.written, tokens.written])
        return ReportTable("From input to output", ["entry", "documents", "tokens"], rows)

    @property
    def sources(self) -> ReportTable:
        total = len(self.manifest.inputs)
        rows = [self._source_row(source) for source in self.manifest.inputs[:_MAX_SOURCES]]
        title = "Sources" if total == len(rows) else f"The first {len(rows)} of {total:,} sources"
        return ReportTable(title, list(rows[0]), [list(row.values()) for row in rows])

    def _source_row(self, source: SourceRecord) -> dict[str, Any]:
        row = {
            "source": source.source,
            "read": source.documents.read,
            "dropped": sum(source.documents.dropped.values()),
            "written": source.documents.written,
            "tokens": source.tokens.written,
            "share": f"{self._share(source):.1%}",
        }
        if source.weight is not None:
            row["weight"] = f"{source.weight:.1%}"
        if self.manifest.mix:
            row["epochs"] = f"{source.epochs or 0:.2f}"
        return row | {"bytes/token": f"{bytes_per_token(source):.2f}", "unknown": f"{unknown_rate(source):.3%}"}

    def _share(self, source: SourceRecord) -> float:
        """Of the training tokens in a mix, since that is what weights are about, and otherwise of all."""
        return (source.share or 0) if self.manifest.mix else ratio(source.tokens.written, self.manifest.tokens.written)

    @property
    def shares(self) -> Plot:
        sources = sorted(self.manifest.inputs, key=self._share, reverse=True)
        ranked = [(source.source, self._share(source)) for source in sources]
        if len(ranked) > _MAX_BARS:
            rest = ranked[_MAX_BARS - 1 :]
            ranked[_MAX_BARS - 1 :] = [(f"{len(rest):,} others", sum(share for _, share in rest))]
        title = "Share of training tokens by source" if self.manifest.mix else "Share of tokens by source"
        return Plot(title, [Bar(name, share, f"{share:.1%}") for name, share in ranked])

    @property
    def lengths(self) -> Plot:
        counts = document_lengths(self.manifest)
        bars = []
        for bits in range(min(counts, default=0).bit_length(), max(counts, default=0).bit_length() + 1):
            low = (1 << bits) >> 1
            bars.append(Bar(f"{low:,} – {2 * low - 1:,}" if low > 1 else str(low), counts[low], f"{counts[low]:,}"))
        return Plot("Documents by length in tokens", bars)

    @property
    def stages(self) -> ReportTable:
        stages = self.run["stages"].items()
        rows = [[name, stats["computed"], stats["cached"], f"{stats['seconds']:,.2f}"] for name, stats in stages]
        return ReportTable("Tasks by stage", ["stage", "computed", "cached", "seconds"], rows)

    @property
    def seconds(self) -> Plot:
        bars = [Bar(name, stats["seconds"], f"{stats['seconds']:,.2f} s") for name, stats in self.run["stages"].items()]
        return Plot("Time per stage, summed over workers", bars)
