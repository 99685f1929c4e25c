"""What the rest of a build knows of a tokenizer."""

from msgspec import Struct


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
