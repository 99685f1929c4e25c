"""What looks wrong in a build, judged from its ledger."""

from collections import Counter
from collections.abc import Iterator

from tokenmill.engine.core.ledger import describe_drops
from tokenmill.engine.formats.trace import length_histogram
from tokenmill.engine.recipe.specs import packing_spec, packings_that
from tokenmill.engine.storage.manifest import Manifest, SourceRecord

_MANY_UNKNOWN = 0.005
_MAJORITY = 0.5
_MANY_DUPLICATES = 0.2
_MUCH_PADDING = 0.2
_MANY_EPOCHS = 4
_FEW_BYTES_PER_TOKEN = 1.5
_LITTLE_TRAINED = 0.05
_TINY_DOCUMENT = 8
# The user set how many documents these drop, so that is no surprise. Every other reason counts as a loss.
_SAMPLING = ("mix", "subsample", "limit")


def ratio(part: float, whole: float) -> float:
    return part / whole if whole else 0.0


def unknown_rate(counted: Manifest | SourceRecord) -> float:
    return ratio(counted.tokens.unknown, counted.tokens.read)


def bytes_per_token(counted: Manifest | SourceRecord) -> float:
    return ratio(counted.bytes.get("text", 0), counted.tokens.read)


def padding_rate(manifest: Manifest) -> float:
    return ratio(manifest.tokens.padding, manifest.tokens.padding + manifest.tokens.written)


def document_lengths(manifest: Manifest) -> Counter[int]:
    """How many documents have at least so many tokens, but fewer than twice as many, for each power of two."""
    lengths = Counter[int]()
    for part in manifest.parts:
        lengths.update(length_histogram(part.counts))
    return lengths


def findings(manifest: Manifest) -> list[str]:
    of_sources = [finding for source in manifest.inputs for finding in _of_source(manifest, source)]
    return [*of_sources, *_of_whole(manifest)]


def _of_source(manifest: Manifest, source: SourceRecord) -> Iterator[str]:
    name, documents = source.source, source.documents
    lost = {reason: count for reason, count in documents.dropped.items() if reason not in _SAMPLING}
    if (share := ratio(sum(lost.values()), documents.read)) > _MAJORITY:
        yield f"{name} lost {share:.0%} of its documents: {describe_drops(dict(Counter(lost).most_common()))}."
    elif (share := ratio(lost.get("duplicate", 0), documents.read)) > _MANY_DUPLICATES:
        yield f"{share:.0%} of the documents in {name} were copies of earlier ones."
    if bad := lost.get("bad_record"):
        yield f"Bad records in {name} were skipped: {bad:,}. They are listed in rejects.jsonl."
    if (rate := unknown_rate(source)) > _MANY_UNKNOWN:
        yield f"{rate:.1%} of the tokens from {name} are unknown. The tokenizer may not know its language or script."
    if 0 < bytes_per_token(source) < _FEW_BYTES_PER_TOKEN and manifest.tokenizers[0].vocab_size > 1000:
        yield f"{name} gets only {bytes_per_token(source):.2f} bytes per token. The tokenizer is a poor fit for it."
    if source.epochs and source.epochs > _MANY_EPOCHS:
        yield f"{name} is repeated for {source.epochs:.1f} epochs, so a model may learn it by heart."


def _of_whole(manifest: Manifest) -> Iterator[str]:
    documents, tokens, recipe = manifest.documents, manifest.tokens, manifest.recipe
    if (rate := padding_rate(manifest)) > _MUCH_PADDING:
        packing, remedy = packing_spec(manifest.format["packing"]), ""
        if packing.cuts_apart and not packing.two_segments:
            remedy = f" --pack {packings_that(lambda other: other.shares_rows)} would fill the rows."
        yield f"{rate:.0%} of all positions are padding.{remedy}"
    if (holding := documents.with_control_strings) and recipe["special_tokens"] != "parse":
        yield f"Documents that hold a control string of the tokenizer, which was kept as text: {holding:,}."
    if truncated := documents.truncated:
        yield f"Documents that were cut short: {truncated:,}."
    if recipe["chat"] and (share := ratio(tokens.trained, tokens.written)) < _LITTLE_TRAINED:
        yield f"The model learns from only {share:.1%} of the tokens. Check --train-on and the chat template."
    tiny = sum(count for length, count in document_lengths(manifest).items() if length < _TINY_DOCUMENT)
    if (share := ratio(tiny, documents.written)) > _MAJORITY:
        yield f"{share:.0%} of the documents have fewer than {_TINY_DOCUMENT} tokens. Check --field and --text-unit."
