"""Options for training a SentencePiece model, where the recipe names no tokenizer."""

from typing import Annotated, Literal

from pydantic import Field

from tokenmill.engine.recipe.base import OneOrMore, Options

DEFAULT_VOCAB_SIZE = 32_000
RESERVED_PIECES = ("<unk>", "<s>", "</s>", "<pad>")
"""With the ids that NeMo gives them."""

_Symbols = Annotated[list[Annotated[str, Field(pattern=r"^[^\s\x00]{1,200}$")]], OneOrMore]


class TrainingOptions(Options):
    """Tokenizer training"""

    vocab_size: int | None = Field(None, ge=8, le=1_000_000)
    """Train a SentencePiece model of at most this many pieces, in place of --tokenizer. A translation build
    that names no tokenizer trains one of 32000."""
    target_vocab_size: int | None = Field(None, ge=8, le=1_000_000)
    """Train a model of this size for the target side alone."""
    shared_tokenizer: bool = True
    """Train one model on both sides of the pairs, not one for each."""
    model_type: Literal["bpe", "unigram"] = "bpe"
    """The kind of model to train."""
    coverage: float = Field(0.9995, ge=0.98, le=1)
    """The share of the text whose characters get pieces of their own."""
    training_sample: int | None = Field(None, ge=1)
    """Train on at most this many sentences. By default, on as many as fit in memory."""
    training_seed: int = Field(0, ge=0, lt=1 << 63)
    """Seeds the choice of those sentences."""
    control_symbol: _Symbols = Field([])
    """A piece that no text becomes, such as <de>. Repeatable. Sources' languages are added by themselves."""
    user_symbol: _Symbols = Field([])
    """A special token that is one piece wherever the text holds it. Repeatable."""
    byte_fallback: bool = True
    """Spell other characters as their bytes, not as <unk>."""
    split_digits: bool = False
    """Make every digit a piece of its own."""
    split_by_whitespace: bool = True
    """Let no piece span two words."""
    normalize: bool = False
    """Have the model apply SentencePiece's NFKC rules, which also turn tabs and line breaks into spaces."""
