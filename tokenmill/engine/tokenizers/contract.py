"""What the rest of a build sees of a tokenizer."""

from dataclasses import dataclass, field
from typing import Protocol

from msgspec import Struct

from tokenmill.engine.core.arrays import Array, Ragged

REFERENCE = "reference"


class Tokenizer(Struct, kw_only=True):
    """All that a build knows of a tokenizer. Loading it from `folder` needs no network."""

    name: str
    folder: str
    """Absolute. Its files are published as DIR/tokenizer/."""
    fingerprint: str
    """Of the tokenizer's content and the reference library's version; never of its path."""
    engine: str
    """The admitted fast engine, or "reference"."""
    vocab_size: int
    highest_id: int
    prefix: tuple[int, ...]
    suffix: tuple[int, ...]
    """The ids that the tokenizer itself puts before and after a text."""
    special_ids: tuple[int, ...]
    bos: int | None
    eos: int | None
    """What ends a document: --eos-token, or else the tokenizer's EOS, or else its SEP."""
    eos_name: str = ""
    """How that is spelled, if it has a spelling."""
    pad: int | None
    """--pad-token, or else the tokenizer's, or else `eos`."""
    unk: int | None
    cls: int | None
    sep: int | None
    mask: int | None
    notes: tuple[str, ...] = ()
    """Lines for the summary."""
    dropout: float = 0
    dropout_seed: int = 0
    right_to_left: bool = False

    @property
    def identity(self) -> object:
        """All that decides the bare ids of a text, for the store's key."""
        return self.fingerprint, self.engine, float(self.dropout), self.dropout_seed, self.right_to_left


@dataclass(frozen=True)
class Encoded:
    ids: Ragged
    """uint32, without the tokenizer's prefix and suffix."""
    has_control: Array
    """Whether each text holds a control string."""
    bad: dict[int, str] = field(default_factory=dict)
    """What is wrong with each text that cannot be encoded. These have no ids, so every caller must look."""


class Encoder(Protocol):
    """Encodes one shard's texts, auditing a seeded sample. A mismatch bans the engine and raises StaleStateError."""

    routed: int
    """Texts that went to the reference, in whole or in part, although there is a fast engine."""

    @property
    def audited(self) -> int:
        """Texts compared with the reference so far."""

    def encode(self, texts: list[bytes], held_out: Array | None = None) -> Encoded:
        """Encode valid UTF-8. The texts that `held_out` marks get no dropout."""

    def finish(self) -> None:
        """Complete the audit. The shard's ids may be stored only after this."""
