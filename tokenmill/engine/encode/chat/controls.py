"""Keeps a control string that is typed in a message as text, so that no message can forge a turn.

A typed one is broken up before rendering, which leaves whole only those that the template writes. These are then
renamed, and encoded by a tokenizer that knows its control tokens by the new names alone.
"""

import functools
import re
import secrets
from itertools import accumulate, groupby, pairwise
from typing import Any

import msgspec
import numpy as np

from tokenmill.engine.core.arrays import Array
from tokenmill.engine.encode.chat.positions import mask_of
from tokenmill.engine.encode.chat.renderer import Renderer, any_of
from tokenmill.engine.encode.chat.template import Span
from tokenmill.engine.sources.readers.conversations import BadConversation, Conversation, is_parts
from tokenmill.engine.tokenizers.references.fast import AliasedReference

# No text can hold these, and none reaches the output. Letters and digits survive templates' filters and normalizers.
_BREAK, _ALIAS = f"x{secrets.token_hex(12)}x", f"y{secrets.token_hex(12)}y"


class Controls:
    def __init__(self, renderer: Renderer, *, parse: bool) -> None:
        self._renderer, self._parse, controls = renderer, parse, renderer.controls
        self._pattern = any_of(controls)
        self._after_first = re.compile(f"(?={self._pattern.pattern})(?s:.)")
        self._openings = any_of({control[:stop] for control in controls for stop in range(1, len(control))})
        self._longest = max(map(len, controls), default=0)
        self._aliases = {} if parse else {control: f"<{_ALIAS}{token}>" for control, token in controls.items()}
        escaped = sorted(msgspec.json.encode(control)[1:-1] for control in controls)
        # One pattern for each first byte, since only a common start is searched for quickly.
        self._in_json = [
            (first, re.compile(b"|".join(map(re.escape, group)))) for first, group in groupby(escaped, lambda x: x[0])
        ]

    def occur_in(self, json: bytes) -> bool:
        return any(first in json and pattern.search(json) for first, pattern in self._in_json)

    def broken_up(self, conversation: Conversation) -> Conversation:
        try:
            return Conversation(*map(self._break, conversation))
        except RecursionError:
            raise BadConversation("it is nested too deeply") from None

    def _break(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._after_first.sub(rf"\g<0>{_BREAK}", value)
        if isinstance(value, dict):
            return {self._break(key): self._break(item) for key, item in value.items()}
        if not isinstance(value, list):
            return value
        items = [self._break(item) for item in value]
        if is_parts(items):
            items[:-1] = [part | {"text": self._break_ending(part["text"])} for part in items[:-1]]
        return items

    def _break_ending(self, text: str) -> str:
        """The next part may complete a control string that this one begins."""
        end = len(text.rstrip())
        for start in range(max(end - self._longest, 0), end):
            if self._openings.fullmatch(text, start, end):
                return text[: start + 1] + _BREAK + text[start + 1 :]
        return text

    @functools.cached_property
    def _reference(self) -> AliasedReference:
        return AliasedReference(self._renderer.folder, self._renderer.info, self._aliases)

    def encode(self, text: str, spans: list[Span]) -> tuple[Array, Array]:
        """The slow way to ids and a mask, which is right for every text: the reference, with its own offsets."""
        if len(text.encode()) > self._reference.longest:
            raise BadConversation(f"it is over {self._reference.longest >> 20} MB long")
        edges = sorted({0, len(text), *(min(edge, len(text)) for span in spans for edge in span)})
        pieces = [self._renamed(text[start:stop]) for start, stop in pairwise(edges)]
        moved = dict(zip(edges, accumulate(map(len, pieces), initial=0), strict=True))
        ids, offsets = self._reference.encode_with_offsets("".join(pieces))
        bounds = np.array([moved[min(edge, len(text))] for span in spans for edge in span], np.int64).reshape(-1, 2)
        return ids, mask_of(offsets[:, 0], offsets[:, 1], bounds)

    def _renamed(self, text: str) -> str:
        if self._parse:
            return text
        return self._pattern.sub(lambda control: self._aliases[control[0]], text).replace(_BREAK, "")
