"""Options for training a SentencePiece model, where the recipe names no tokenizer."""

from typing import TYPE_CHECKING, Annotated, Literal, Self, cast

from pydantic import Field, model_validator

from tokenmill.engine.recipe.base import OneOrMore, Options

if TYPE_CHECKING:
    from tokenmill.engine.recipe import Recipe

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

    @property
    def trained_columns(self) -> list[tuple[int, ...]]:
        """For each model to train: the columns that it learns from and encodes."""
        recipe = cast("Recipe", self)
        translating = recipe.paired or recipe.format == "nemo-tar"
        source = recipe.tokenizer is None and (translating or self.vocab_size is not None)
        if not recipe.paired:
            return [tuple(range(len(recipe.columns)))] if source else []
        apart = not self.shared_tokenizer or self.target_vocab_size is not None
        target = recipe.target_tokenizer is None and (source or self.target_vocab_size is not None)
        if source and target and not apart:
            return [(0, 1)]
        return [(column,) for column, trained in enumerate([source, target]) if trained]

    @model_validator(mode="after")
    def _check_training_options(self) -> Self:
        recipe = cast("Recipe", self)
        if self.vocab_size and recipe.tokenizer:
            raise ValueError("--vocab-size trains a tokenizer and --tokenizer names one: drop either")
        if self.target_vocab_size and (recipe.target_tokenizer or not recipe.paired):
            raise ValueError("--target-vocab-size needs --target, and takes the place of --target-tokenizer")
        if self.vocab_size and (recipe.chat or recipe.format == "sentences"):
            raise ValueError("--vocab-size cannot be combined with --chat or --format sentences")
        symbols = [*RESERVED_PIECES, *self.control_symbol, *self.user_symbol]
        if len(set(symbols)) < len(symbols):
            raise ValueError(
                f"--control-symbol and --user-symbol must differ from each other and from {' '.join(RESERVED_PIECES)}"
            )
        if not self.trained_columns:
            for name, field in TrainingOptions.model_fields.items():
                if getattr(self, name) != field.default:
                    raise ValueError(
                        f"--{name.replace('_', '-')} is for training a tokenizer: give --vocab-size, not --tokenizer"
                    )
        return self
