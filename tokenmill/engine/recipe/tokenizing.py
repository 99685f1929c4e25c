"""Options that say how text becomes ids."""

from typing import Literal

from tokenmill.engine.recipe.base import Location, Options


class TokenizerOptions(Options):
    """Tokenizer"""

    tokenizer: Location | None = None
    """A Hub id, a folder, a tokenizer.json, a SentencePiece .model, or "bytes"."""
    eos: bool = True
    """End every document in exactly one EOS, or SEP."""
    eos_token: str | None = None
    """The token that ends a document, if not the tokenizer's own."""
    pad_token: str | None = None
    """The token that pads rows. By default the tokenizer's; lacking one, EOS, masked out."""
    special_tokens: Literal["text", "parse"] | None = None
    """Whether a control string inside a document stays text or becomes its id. Unset, it stays text, but
    the build stops if most documents hold one."""
    engine: Literal["auto", "reference"] = "auto"
    """Use a fast engine where it is proven exact, or only the reference tokenizer."""
