"""Options that say how text becomes ids."""

from typing import Literal

from pydantic import Field

from tokenmill.engine.recipe.base import Location, Options


class TokenizerOptions(Options):
    """Tokenizer"""

    tokenizer: Location | None = Field(None, min_length=1)
    """A Hub id, a folder, a tokenizer.json, a SentencePiece .model, or "bytes". Also a BERT vocab.txt, or a
    GPT-2 vocab.json with --merges."""
    target_tokenizer: Location | None = Field(None, min_length=1)
    """The tokenizer for the target side of pairs, if not the same."""
    merges: Location | None = None
    """The merges.txt that goes with a GPT-2 vocab.json."""
    lowercase: bool | None = None
    """Whether a BERT vocab.txt is for lower-cased text. The file does not say."""
    trust_remote_code: bool = False
    """Let a tokenizer run the Python code that comes with it."""
    add_special_tokens: bool = True
    """Keep the ids that the tokenizer itself puts around a text, such as BOS, or CLS and SEP."""
    bos: bool | None = None
    """Begin every document with BOS, or CLS, even if the tokenizer does not. On by default for `--pack batches`,
    and if the tokenizer's config says `add_bos_token`."""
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
    sentencepiece_legacy: bool = False
    """As NeMo's legacy mode: append whichever of <pad>, <bos> and <eos> a SentencePiece model lacks."""
    target_sentencepiece_legacy: bool | None = None
    """The same for the target side. By default, as the source side."""
    bpe_dropout: float = Field(0, ge=0, le=1)
    """The chance of skipping each merge of a SentencePiece BPE model, in training data. For pairs, on the source
    side."""
    target_bpe_dropout: float = Field(0, ge=0, le=1)
    """The same for the target side."""
    dropout_seed: int = Field(0, ge=0, lt=1 << 63)
    """Seeds BPE dropout, together with each text."""
    right_to_left: bool = False
    """Reverse each text's ids; BOS and EOS stay in place. For pairs, on the source side."""
    target_right_to_left: bool = False
    """The same for the target side."""

    @property
    def has_dropout(self) -> bool:
        return bool(self.bpe_dropout or self.target_bpe_dropout)
