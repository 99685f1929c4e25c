"""One row, decoded, with where each of its documents came from."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Literal

import numpy as np
from msgspec import Struct

from tokenmill.engine.core.arrays import Array, offsets_of
from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.formats.reading import StoredRows
from tokenmill.engine.inspect.finished import FinishedBuild, SplitPart
from tokenmill.engine.recipe.specs import packing_spec
from tokenmill.engine.tokenizers.info import TokenizerInfo
from tokenmill.engine.tokenizers.loaded import reference_in

TokenKind = Literal["text", "special", "padding", "skipped"]
_KINDS: tuple[TokenKind, ...] = ("text", "special", "padding", "skipped")
_TEXT, _SPECIAL, _PADDING, _SKIPPED = range(4)


class Stretch(Struct, omit_defaults=True):
    """Neighbouring tokens of one kind. Padding, and what an excerpt skips, have no text."""

    kind: TokenKind
    tokens: int
    text: str
    trained: bool | None = None
    """For conversations: whether the model learns from them."""
    opens: str | None = None
    """The field or side that starts here, or "sentence"."""

    @property
    def marked(self) -> str:
        """As plain text."""
        opening = {None: "", "sentence": "¶"}.get(self.opens, f"\n⟦{self.opens}:⟧ ")
        marks = {
            "special": f"⟦{self.text.strip(' ')}⟧",
            "padding": f"⟦padding × {self.tokens:,}⟧",
            "skipped": f" ⟦… {self.tokens:,} tokens …⟧ ",
        }
        return opening + marks.get(self.kind, self.text)


class Passage(Struct):
    """What a row holds of one document."""

    source: str
    file: str
    line: int
    position: int
    """Of its first token in the row."""
    offset: int
    """Of the same token in the document."""
    tokens: int
    stretches: list[Stretch]


class DecodedRow(Struct):
    split: str
    row: int
    file: str
    row_in_file: int
    tokens: int
    padding: int
    documents: list[Passage]
    ids: list[int]


def decode_row(part: SplitPart, number: int, *, excerpt: int | None = None) -> DecodedRow:
    """Decode a part's row of that number. An excerpt keeps only so many tokens from each end, and no ids."""
    build, row = part.build, part.first_row + number
    stored, records = part.open().read(number, number + 1), part.trace.row(number)
    ids = stored.ids.values
    if len(ids) and (ids.min() < 0 or ids.max() > max(tokenizer.highest_id for tokenizer in build.manifest.tokenizers)):
        raise TokenmillError(f"Row {row} in {part.name} holds ids that its tokenizer lacks. Run: tokenmill verify")
    decoder = _Decoder(build, stored, excerpt)
    borders = document_borders(records, len(ids))
    passages = [
        Passage(
            build.manifest.inputs[record["origin"]["source"]].source,
            build.file_name(record["origin"]),
            line=int(record["origin"]["line"]),
            position=int(record["position"]),
            offset=int(record["offset"]),
            tokens=int(record["length"]),
            stretches=list(decoder.stretches(start, stop)),
        )
        for record, (start, stop) in zip(records, pairwise(borders), strict=True)
    ]
    padding = 0 if stored.real is None else int(np.count_nonzero(~stored.real))
    return DecodedRow(
        part.split, row, part.name, number, len(ids) - padding, padding, passages, [] if excerpt else ids.tolist()
    )


def document_borders(records: Array, length: int) -> list[int]:
    """Divide a row among its documents, each with the marks and padding that follow it."""
    return [0, *records["position"][1:].tolist(), length]


def pick_rows(parts: list[SplitPart], count: int, seed: int) -> Iterator[tuple[SplitPart, int]]:
    """Distinct rows at random, in order, each as its part and its number there."""
    starts = offsets_of([part.record.rows for part in parts])
    for row in np.sort(np.random.default_rng(seed).choice(starts[-1], min(count, starts[-1]), replace=False)):
        at = starts.searchsorted(row, "right") - 1
        yield parts[at], int(row - starts[at])


def _spell(build: FinishedBuild, column: int, ids: list[int]) -> list[str]:
    folder, recipe = build.locate(build.manifest.tokenizers[column].folder), build.manifest.recipe
    info = TokenizerInfo.read(folder)
    if info.remote_code:  # Looking at a build must not run the code that came with it.
        return [f"<{token}>" for token in ids]
    # In the build's own mode, which its workers have loaded already. That mode may not know the special tokens.
    reference = reference_in(folder, recipe["special_tokens"] == "parse" or recipe["chat"])
    names = {token: name for name, token in info.controls.items()}
    return [names.get(token, piece) for token, piece in zip(ids, reference.pieces(ids), strict=True)]


class _Decoder:
    """Spells out a row's tokens, and finds where one stretch ends and the next begins."""

    def __init__(self, build: FinishedBuild, stored: StoredRows, excerpt: int | None) -> None:
        ids, tokenizers = stored.ids.values, build.manifest.tokenizers
        self._learned, self._pieces = stored.learned, np.full(len(ids), "", object)
        self._kinds = kinds = np.full(len(ids), _TEXT, np.uint8)
        if stored.real is not None:
            kinds[~stored.real] = _PADDING
        if excerpt and len(real := np.flatnonzero(kinds == _TEXT)) > 3 * excerpt:
            kinds[real[excerpt] : real[-excerpt]] = _SKIPPED
        shown = kinds == _TEXT

        self._opens: dict[int, str] = {}
        if stored.sequences is not None and not packing_spec(build.manifest.format["packing"]).needs_seq_len:
            sentences = offsets_of(stored.sequences.values)[1:-1].tolist()
            self._opens = {at: "sentence" for at in sentences if at < len(ids) and shown[at]}
        # With a single tokenizer, segments are BERT's and not columns. Its separators show them.
        columns = stored.segments if stored.segments is not None and len(tokenizers) > 1 else 0
        for column, tokenizer in enumerate(tokenizers):
            if len(at := np.flatnonzero(shown & (columns == column))):
                self._pieces[at] = _spell(build, column, ids[at].tolist())
                kinds[at[np.isin(ids[at], [*tokenizer.special_ids, *filter(None, [tokenizer.eos])])]] = _SPECIAL
                if len(tokenizers) > 1:
                    self._opens[int(at[0])] = tokenizer.column

        self._starts = (np.diff(kinds, prepend=0) != 0) | (kinds == _SPECIAL)
        self._starts[list(self._opens)] = True
        if self._learned is not None:
            self._starts |= np.diff(self._learned, prepend=False) & shown

    def stretches(self, start: int, stop: int) -> Iterator[Stretch]:
        starts = np.flatnonzero(self._starts[start + 1 : stop]) + start + 1
        for first, end in pairwise([start, *starts.tolist(), stop] if stop > start else []):
            kind = _KINDS[self._kinds[first]]
            trained = None if self._learned is None or kind == "skipped" else bool(self._learned[first])
            yield Stretch(kind, end - first, "".join(self._pieces[first:end]), trained, self._opens.get(first))
