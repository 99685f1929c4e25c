"""A conversation as one unit: the ids of its rendered text, with a mask over what the model learns from."""

import functools
from dataclasses import dataclass

import msgspec
import numpy as np

from tokenmill.engine.core.arrays import Array, Ragged, group_sums
from tokenmill.engine.core.tokenizer import Tokenizer
from tokenmill.engine.encode.chat.controls import Controls
from tokenmill.engine.encode.chat.positions import Spellings, mask_of
from tokenmill.engine.encode.chat.renderer import Renderer, renderer_of
from tokenmill.engine.encode.chat.template import Span
from tokenmill.engine.encode.units import Units, hash_texts
from tokenmill.engine.recipe.job import Job
from tokenmill.engine.sources.readers.conversations import (
    BadConversation,
    Conversation,
    read_conversation,
    says_something,
)
from tokenmill.engine.tokenizers import Encoder

_VERSION = 1
_LARGEST = 16 << 20
_canonical = msgspec.json.Encoder(order="sorted").encode


def settings(job: Job) -> object:
    recipe = job.recipe
    return _VERSION, job.chat_template, recipe.train_on, recipe.eos_token, recipe.chat_date


@dataclass(slots=True)
class _Rendered:
    text: str
    spans: list[Span]
    canonical: bytes
    has_control: bool = False
    has_reply: bool = False


@functools.lru_cache(1)
def _tools(renderer: Renderer, parse: bool) -> tuple[Controls, Spellings]:
    return Controls(renderer, parse=parse), Spellings(renderer)


def encode(
    job: Job, tokenizer: Tokenizer, encoder: Encoder, values: list[object], held_out: Array | None = None
) -> Units:
    renderer, parse = renderer_of(job), job.recipe.special_tokens == "parse"
    controls, spellings = _tools(renderer, parse)
    rows, bad = [], {}
    for record, value in enumerate(values):
        try:
            rows.append(_render(renderer, controls, read_conversation(value), job.recipe.train_on, parse))
        except BadConversation as problem:
            rows.append(_Rendered("", [], b""))
            bad[record] = str(problem)

    has_control = np.array([row.has_control for row in rows], bool)
    guarded = has_control & (not parse)
    texts = [b"" if skip else row.text.encode() for row, skip in zip(rows, guarded.tolist(), strict=True)]
    encoded = encoder.encode(texts)
    ids = encoded.ids
    for record, refusal in encoded.bad.items():
        bad[record], texts[record] = refusal, b""
    mask, proven = _mask(spellings, ids, texts, rows)
    if job.recipe.train_on == "all":
        mask[:] = 1

    redone = {}
    for record in np.flatnonzero(guarded | ~proven).tolist():
        try:
            redone[record] = controls.encode(rows[record].text, rows[record].spans)
        except BadConversation as problem:
            bad[record] = str(problem)
    if redone:
        ids, mask = _replaced(ids, mask, redone)

    empty = ids.lengths == 0
    learns = (group_sums(mask, ids.offsets) > 0) & np.array([row.has_reply for row in rows], bool)
    return Units(
        Ragged.from_lengths(ids.values.astype(job.dtype), ids.lengths[~empty]),
        counts=~empty,
        hashes=hash_texts([row.canonical for row in rows]),
        has_control=has_control,
        mask=mask,
        bad=bad,
        dropped={"empty": empty, "nothing_to_learn": ~empty & ~learns},
        tallies={
            "bytes.text": sum(map(len, texts)) + sum(len(rows[at].text.encode()) for at in np.flatnonzero(guarded))
        },
    )


def _render(
    renderer: Renderer, controls: Controls, conversation: Conversation, train_on: str, parse: bool
) -> _Rendered:
    try:
        canonical = _canonical(conversation)
    except (TypeError, ValueError, RecursionError) as error:
        raise BadConversation(f"it cannot be written as JSON: {error}") from None
    if len(canonical) > _LARGEST:
        raise BadConversation(f"it is over the limit of {_LARGEST >> 20} MB")
    if not conversation.messages:
        return _Rendered("", [], canonical)
    has_control = controls.occur_in(canonical)
    plain = all(type(message.get("content", "")) is str for message in conversation.messages)
    if not parse and (has_control or not plain):
        broken = controls.broken_up(conversation)
        has_control, conversation = broken != conversation, broken
    replies = [message for message in conversation.messages if message["role"] == "assistant"]
    has_reply = train_on == "all" or any(map(says_something, replies[-1:] if train_on == "last" else replies))
    return _Rendered(*renderer.render(conversation, plain=plain), canonical, has_control, has_reply)


def _mask(spellings: Spellings, ids: Ragged, texts: list[bytes], rows: list[_Rendered]) -> tuple[Array, Array]:
    """The mask, and for each text whether its part is proven."""
    data = b"".join(texts)
    joined = Ragged.from_lengths(np.frombuffer(data, np.uint8), list(map(len, texts)))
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


def _replaced(ids: Ragged, mask: Array, redone: dict[int, tuple[Array, Array]]) -> tuple[Ragged, Array]:
    lengths = np.concatenate([ids.lengths, [len(new) for new, _ in redone.values()]])
    order = np.arange(len(ids))
    order[list(redone)] = len(ids) + np.arange(len(redone))
    new_ids, new_masks = zip(*redone.values(), strict=True)
    ids = Ragged.from_lengths(np.concatenate([ids.values, *new_ids]), lengths).take(order)
    return ids, Ragged.from_lengths(np.concatenate([mask, *new_masks]), lengths).take(order).values
