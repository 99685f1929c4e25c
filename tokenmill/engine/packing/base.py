"""What a packing provides, and what several of them share."""

from typing import Any, Self

import numpy as np

from tokenmill.engine.core.arrays import Array, Ragged, gather, offsets_of
from tokenmill.engine.core.ledger import Ledger
from tokenmill.engine.core.tokenizer import Tokenizer
from tokenmill.engine.packing.rows import RAW_SPAN, SPAN, Kind, Rows, added_spans, make_spans, row_sums, side_by_side
from tokenmill.engine.packing.windows import OpenDocuments, OpenWindow, Window
from tokenmill.engine.recipe.job import Job
from tokenmill.engine.recipe.specs import PackingSpec, plug_in
from tokenmill.engine.storage.store import StoreSettings


class Packing(StoreSettings, PackingSpec, frozen=True):
    """Its fields are its settings, and so part of the cache keys of packing and writing."""

    tokenizers: tuple[Tokenizer, ...]
    chat: bool
    seq_len: int | None
    padded: bool

    @classmethod
    def of(cls, job: Job, /, **derived: Any) -> Self:
        """Asked of `Packing` itself, this gives the one that the recipe names."""
        if cls is Packing:
            return plug_in("packing", job.recipe.packing).PACKING.of(job)
        return super().of(job, **derived)

    def check(self, job: Job) -> None:
        """Refuse a tokenizer that lacks an id which the packing needs."""

    def plan(self, window: OpenWindow) -> Rows:
        """The same window must always give the same rows."""
        raise NotImplementedError

    def unfit(self, opened: OpenDocuments) -> dict[str, Array]:
        """By the ledger's reason, the documents that get no row."""
        return {}

    def admit(self, opened: OpenDocuments) -> tuple[Array, Ledger]:
        """The numbers of the documents that fit, and the ledger of the others."""
        documents, dropped = opened.documents, Ledger()
        return np.flatnonzero(dropped.drop_marked(self.unfit(opened), documents.sources, documents.lengths)), dropped

    def rows_of(self, window: Window) -> Rows:
        return self.plan(OpenWindow(self, window, has_mask=self.chat))

    @property
    def row_length(self) -> int:
        assert self.seq_len
        return self.seq_len

    def fill(self, spans: Ragged) -> Ragged:
        """Pad rows up to their length, if the recipe asks for that."""
        if not self.padded:
            return spans
        missing = self.row_length - row_sums(spans, "length")
        ends = spans.offsets[1:][missing > 0]
        pads = added_spans(Kind.PAD, self.tokenizers[0].pad, missing[missing > 0], spans.values["document"][ends - 1])
        values = np.insert(spans.values.view(RAW_SPAN), ends, pads.view(RAW_SPAN)).view(SPAN)
        return Ragged(values, spans.offsets + offsets_of(missing > 0))


class ChatPacking(Packing, frozen=True):
    """Takes conversations too. One stays whole, or else is dropped or truncated."""

    max_length: int | None
    overlong: str
    pad_to_multiple: int

    takes_chat = True

    def unfit(self, opened: OpenDocuments) -> dict[str, Array]:
        if not self.max_length or not (unfit := opened.documents.lengths > self.max_length).any():
            return {}
        if self.overlong == "drop":
            return {"longer_than_row": unfit}
        # Nothing comes before the first token, so it is never learned.
        starts, length = opened.documents.offsets[:-1][unfit] + 1, self.max_length - 1
        heads = gather(opened.mask, starts, np.full(len(starts), length))
        unfit[np.flatnonzero(unfit)] = ~heads.reshape(len(starts), length).any(axis=1)
        return {"nothing_to_learn": unfit}

    def conversations(self, window: OpenWindow) -> tuple[Ragged, Ledger]:
        """For each one that fits, its text and its own padding. And the ledger of what is left out."""
        documents, (kept, dropped) = window.documents, self.admit(window)
        lengths = documents.lengths[kept]
        if self.max_length:
            too_long = lengths > self.max_length
            sources = documents.sources[kept[too_long]]
            dropped.add_each("documents.truncated", sources)
            dropped.add_each("tokens.dropped.truncated", sources, lengths[too_long] - self.max_length)
            lengths = np.minimum(lengths, self.max_length)
        text = make_spans(documents.offsets[kept], lengths, kept, opens=True)
        padding = added_spans(Kind.PAD, self.tokenizers[0].pad, -lengths % self.pad_to_multiple, kept)
        return side_by_side(text, padding), dropped
