"""A conversation as one unit: the ids of its rendered text, with a mask over what the model learns from."""

import functools
from dataclasses import dataclass, replace
from datetime import date
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np

from tokenmill.engine.core.arrays import Array, Ragged, group_sums, lengths_of
from tokenmill.engine.core.tokenizer import Tokenizer
from tokenmill.engine.encode.chat.controls import Controls
from tokenmill.engine.encode.chat.dates import date_of
from tokenmill.engine.encode.chat.positions import Spellings, mask_of
from tokenmill.engine.encode.chat.renderer import Renderer
from tokenmill.engine.encode.chat.template import Span, read_template
from tokenmill.engine.encode.units import UnitKind, Units, hash_texts
from tokenmill.engine.recipe.job import Job
from tokenmill.engine.sources.readers.conversations import (
    BadConversation,
    Conversation,
    read_conversation,
    says_something,
)
from tokenmill.engine.tokenizers.encoder import Encoder

_MAX_SIZE = 16 << 20
_canonical = msgspec.json.Encoder(order="sorted").encode


@dataclass(slots=True)
class _Rendered:
    text: str
    spans: list[Span]
    canonical: bytes
    has_control: bool = False
    has_reply: bool = False


class Conversations(UnitKind, frozen=True):
    dtype: str
    chat_template: str
    chat_date: date | None
    eos_token: str | None
    train_on: str
    parses_typed: bool
    """Whether a control string in a message becomes its id, as the template's own do."""
    jinja_version: str

    @classmethod
    def of(cls, job: Job, /, **derived: Any) -> Self:
        return super().of(job, parses_typed=job.recipe.special_tokens == "parse", jinja_version=version("jinja2"))

    @classmethod
    def prepare(cls, job: Job) -> Job:
        if job.recipe.chat_template:
            job = replace(job, chat_template=read_template(Path(job.recipe.chat_template).expanduser()))
        if cls.of(job).renderer(job.tokenizer).prints_date and job.recipe.chat_date is None:
            job = job.with_options(chat_date=date_of(job.folders))
        return job

    def renderer(self, tokenizer: Tokenizer) -> Renderer:
        return Renderer(tokenizer, self.chat_template, self.train_on, self.eos_token, self.chat_date)

    def encode(self, encoder: Encoder, values: list[object], held_out: Array | None = None) -> Units:
        renderer, controls, spellings = _tools(self, encoder.tokenizer)
        rows, bad = [], {}
        for record, value in enumerate(values):
            try:
                rows.append(self._render(renderer, controls, read_conversation(value)))
            except BadConversation as problem:
                rows.append(_Rendered("", [], b""))
                bad[record] = str(problem)

        has_control = np.array([row.has_control for row in rows], bool)
        guarded = has_control & (not self.parses_typed)
        texts = [b"" if skip else row.text.encode() for row, skip in zip(rows, guarded.tolist(), strict=True)]
        encoded = encoder.encode(texts)
        ids = encoded.ids
        for record, refusal in encoded.bad.items():
            bad[record], texts[record] = refusal, b""
        mask, proven = _mask(spellings, ids, texts, rows)
        if self.train_on == "all":
            mask[:] = 1

        redone = {}
        for record in np.flatnonzero(guarded | ~proven).tolist():
            try:
                redone[record] = controls.encode(rows[record].text, rows[record].spans)
            except BadConversation as problem:
                bad[record] = str(problem)
        if redone:
            new_ids, new_masks = zip(*redone.values(), strict=True)
            records = np.array(list(redone))
            mask = Ragged(mask, ids.offsets).replaced(records, Ragged.from_arrays(new_masks)).values
            ids = ids.replaced(records, Ragged.from_arrays(new_ids))

        empty = ids.lengths == 0
        learns = (group_sums(mask, ids.offsets) > 0) & np.array([row.has_reply for row in rows], bool)
        return Units(
            Ragged.from_lengths(ids.values.astype(self.dtype), ids.lengths[~empty]),
            counts=~empty,
            hashes=hash_texts([row.canonical for row in rows]),
            has_control=has_control,
            text_size=sum(map(len, texts)) + sum(len(rows[at].text.encode()) for at in np.flatnonzero(guarded)),
            mask=mask,
            bad=bad,
            dropped={"empty": empty, "nothing_to_learn": ~empty & ~learns},
        )

    def _render(self, renderer: Renderer, controls: Controls, conversation: Conversation) -> _Rendered:
        try:
            canonical = _canonical(conversation)
        except (TypeError, ValueError, RecursionError) as error:
            raise BadConversation(f"it cannot be written as JSON: {error}") from None
        if len(canonical) > _MAX_SIZE:
            raise BadConversation(f"it is over the limit of {_MAX_SIZE >> 20} MB")
        if not conversation.messages:
            return _Rendered("", [], canonical)
        has_control = controls.occur_in(canonical)
        plain = all(type(message.get("content", "")) is str for message in conversation.messages)
        if not self.parses_typed and (has_control or not plain):
            broken = controls.broken_up(conversation)
            has_control, conversation = broken != conversation, broken
        replies = [message for message in conversation.messages if message["role"] == "assistant"]
        has_reply = self.train_on == "all" or any(
            map(says_something, replies[-1:] if self.train_on == "last" else replies)
        )
        return _Rendered(*renderer.render(conversation, plain=plain), canonical, has_control, has_reply)


KIND = Conversations


@functools.lru_cache(1)
def _tools(settings: Conversations, tokenizer: Tokenizer) -> tuple[Renderer, Controls, Spellings]:
    renderer = settings.renderer(tokenizer)
    return renderer, Controls(renderer, parse=settings.parses_typed), Spellings(renderer)


def _mask(spellings: Spellings, ids: Ragged, texts: list[bytes], rows: list[_Rendered]) -> tuple[Array, Array]:
    """The mask, and for each text whether its part is proven."""
    data = b"".join(texts)
    joined = Ragged.from_lengths(np.frombuffer(data, np.uint8), lengths_of(texts))
    starts, ends, proven = spellings.locate(ids, data, joined.offsets)
    spans, owners = [], []
    for record, (row, text) in enumerate(zip(rows, texts, strict=True)):
        if text:
            spans += row.spans if len(text) == len(row.text) else _in_bytes(row.text, row.spans)
            owners += [record] * len(row.spans)
    owner = np.array(owners, np.int64)
    bounds = np.minimum(np.array(spans, np.int64).reshape(-1, 2), joined.lengths[owner, None])
    bounds += joined.offsets[owner, None]
    # Some tokenizers leave the spaces at a token's edges out of its offsets.
    proven[owner[joined.values[bounds[:, 1] - 1] == ord(" ")]] = False
    return mask_of(starts, ends, bounds), proven


def _in_bytes(text: str, spans: list[Span]) -> list[Span]:
    offsets, before = {0: 0}, 0
    for edge in sorted(edge for span in spans for edge in span):
        offsets[edge], before = offsets[before] + len(text[before:edge].encode()), edge
    return [(offsets[start], offsets[stop]) for start, stop in spans]
