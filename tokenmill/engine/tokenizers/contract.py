"""What the rest of a build sees of a tokenizer."""

from dataclasses import dataclass, field
from typing import Protocol

from tokenmill.engine.core.arrays import Array, Ragged

REFERENCE = "reference"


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
