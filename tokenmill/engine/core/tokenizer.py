"""What the rest of a build knows of a tokenizer."""

from msgspec import Struct, structs

from tokenmill.engine.core.files import key_of

REFERENCE = "reference"
_NOT_IN_KEY = ("name", "folder", "notes")


class Tokenizer(Struct, kw_only=True, frozen=True):
    """All that a build knows of a tokenizer. Loading it from `folder` needs no network."""

    name: str
    folder: str
    """Absolute. Its files are published as DIR/tokenizer/."""
    fingerprint: str
    """Of the tokenizer's content and the reference library's version; never of its path."""
    engine: str
    """The admitted fast engine, or REFERENCE."""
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
    def identity(self) -> str:
        """All that can change a result. A stage that writes the name must hold it in its own settings."""
        return key_of({field: value for field, value in structs.asdict(self).items() if field not in _NOT_IN_KEY})
