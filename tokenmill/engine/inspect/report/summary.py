"""The few lines that end a build."""

from typing import Any

from tokenmill.engine.core.display import format_size, some_names
from tokenmill.engine.core.ledger import describe_drops
from tokenmill.engine.inspect.report.findings import findings, padding_rate
from tokenmill.engine.recipe.job import Folders
from tokenmill.engine.storage.manifest import REJECTS, REPORT, Manifest

_MAX_LISTED = 12


def summary_lines(manifest: Manifest, run: dict[str, Any], folders: Folders) -> list[str]:
    documents, tokens, shards = manifest.documents, manifest.tokens, run["stages"]["tokenize"]
    rate = f" ({format_size(run['throughput']['bytes_per_second'])}/s)" if shards["computed"] else ""
    facts = {
        split: f"{counts.documents:,} documents, {counts.tokens:,} tokens, {counts.rows:,} rows"
        for split, counts in manifest.splits.items()
    }
    facts["dropped"] = describe_drops(documents.dropped) or "nothing"
    if documents.dropped.get("bad_record"):
        facts["dropped"] += f"; see {folders.shown(folders.manifest_dir / REJECTS)}"
    if run["eos"]:
        facts["EOS"] = run["eos"]
    if padding := padding_rate(manifest):
        facts["padding"] = f"{padding:.2%}"
    if trained := tokens.trained:
        facts["trained"] = f"{trained:,} tokens, {trained / tokens.written:.1%} of those written"
    if holding := documents.with_control_strings:
        fate = "parsed" if manifest.recipe["special_tokens"] == "parse" else "kept as text"
        facts["control"] = f"{holding:,} documents hold a control string, {fate}"
    facts["shards"] = f"{shards['computed']:,} tokenized, {shards['cached']:,} cached; engine: {run['engine']}"
    mixed = [source for source in manifest.inputs if source.share is not None]
    if shares := [f"{source.share:.1%} ({source.epochs:.2f} epochs)" for source in mixed]:
        facts["mix"] = some_names(shares, _MAX_LISTED)
    if found := findings(manifest):
        things = "1 thing" if len(found) == 1 else f"{len(found)} things"
        facts["report"] = f"{folders.shown(folders.manifest_dir / REPORT)} points out {things} to check"
    notes = run["notes"]
    if len(notes) > _MAX_LISTED + 1:
        notes = [*notes[:_MAX_LISTED], f"and {len(notes) - _MAX_LISTED:,} more"]
    return [
        f"Built {folders.shown(folders.out)} in {run['seconds']:.1f} s{rate}",
        *(f"  {name:<11}{fact}" for name, fact in facts.items()),
        *(f"Note: {note}" for note in notes),
        "For the trainer:",
        *(f"  {line}" for line in run["usage"].splitlines()),
    ]
