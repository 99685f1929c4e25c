"""NeMo's ways to name a translation tokenizer, and the object that its data sets expect."""

import os
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from tokenmill.compat.common import PathLike, saved_tokenizer, user_cache
from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.recipe.job import Folders, Job
from tokenmill.engine.recipe.loading import make_recipe

LIBRARIES = ("sentencepiece", "huggingface", "megatron", "byte-level")
# NeMo itself puts BOS and EOS around the bare ids.
FRAMING = {"add_special_tokens": False, "bos": True, "eos": True}


class Side(NamedTuple):
    """One side's tokenizer, as a recipe has it."""

    tokenizer: str
    bpe_dropout: float = 0
    right_to_left: bool = False
    sentencepiece_legacy: bool = False

    def options(self, prefix: str = "") -> dict[str, Any]:
        return {prefix + name: value for name, value in self._asdict().items()}


def side_of(
    library: str | None, model: PathLike | None, name: str | None, dropout: float | None, r2l: bool, legacy: bool
) -> Side:
    check_library(library)
    if library == "byte-level":
        tokenizer = "bytes"
    elif library == "sentencepiece" or name == "GPTSentencePieceTokenizer":
        tokenizer = _sentencepiece_model(model, legacy)
    elif name:
        tokenizer = name
    else:
        raise TokenmillError(f"A {library} tokenizer needs the model_name of its encoder or decoder.")
    return Side(tokenizer, dropout or 0, bool(r2l), bool(legacy))


def check_library(library: str | None) -> None:
    if library not in LIBRARIES:
        raise TokenmillError(f"A tokenizer's library must be one of {', '.join(LIBRARIES)}, not {library!r}.")


def _sentencepiece_model(model: PathLike | None, legacy: bool) -> str:
    from sentencepiece import SentencePieceProcessor

    if model is None or not Path(model).is_file():
        raise TokenmillError(f"There is no SentencePiece model at tokenizer_model={model}. Check the path.")
    try:
        processor = SentencePieceProcessor(model_file=os.fspath(model))
    except (OSError, RuntimeError):
        raise TokenmillError(f"{model} is not a SentencePiece model. Check tokenizer_model.") from None
    missing = [role for role in ("bos", "eos", "pad") if getattr(processor, f"{role}_id")() < 0]
    if missing and not legacy:
        raise TokenmillError(f"{model} has no {' or '.join(missing)} id. Set sentencepiece_legacy=true to append it.")
    return os.fspath(model)


def side_from_object(tokenizer: Any) -> Side:
    """From one of NeMo's own tokenizers, one of these, or a name."""
    if isinstance(tokenizer, TranslationTokenizer):
        return tokenizer.side
    if type(tokenizer).__name__ == "ByteLevelTokenizer":
        return Side("bytes")
    legacy = getattr(tokenizer, "legacy", False) is True
    return Side(saved_tokenizer(getattr(tokenizer, "tokenizer", tokenizer)), sentencepiece_legacy=legacy)


class TranslationTokenizer:
    """The methods and ids of NeMo's TokenizerSpec. It encodes exactly as the tars were encoded."""

    def __init__(self, side: Side) -> None:
        from tokenmill.engine.tokenizers.resolving import resolve_columns
        from tokenmill.engine.tokenizers.settings import settings_by_column

        self.side, cache = side, user_cache() / "compat"
        unused = {"sources": "none", "out": cache}
        recipe = make_recipe(side.options() | FRAMING | unused | {"special_tokens": "parse", "engine": "reference"})
        job = Job(recipe, Folders(cache, cache, cache))
        self._resolved = resolved = resolve_columns(settings_by_column(job))[0]
        self.vocab_size, self.unk_id = resolved.vocab_size, resolved.unk
        self.bos_id, self.eos_id, self.pad_id = resolved.prefix[0], resolved.eos, resolved.pad

    def __reduce__(self) -> tuple[type, tuple[Side]]:
        return TranslationTokenizer, (self.side,)

    @cached_property
    def _encoder(self) -> Any:
        from tokenmill.engine.tokenizers.encoder import Encoder

        return Encoder(self._resolved, parse=True)

    @cached_property
    def tokenizer(self) -> Any:
        """The library's own object, or None for bytes."""
        folder = Path(self._resolved.folder)
        if (folder / "tokenizer_config.json").exists():
            from transformers import AutoTokenizer

            return AutoTokenizer.from_pretrained(folder)
        if (folder / "tokenizer.model").exists():
            from sentencepiece import SentencePieceProcessor

            return SentencePieceProcessor(model_file=str(folder / "tokenizer.model"))
        return None

    def text_to_ids(self, text: str) -> list[int]:
        encoded = self._encoder.encode([text.encode()])
        if encoded.bad:
            raise TokenmillError(f"Too long to encode: {encoded.bad[0]}.")
        return encoded.ids.values.tolist()

    def ids_to_text(self, ids: Iterable[int]) -> str:
        kept = [int(token) for token in ids if int(token) not in (self.bos_id, self.eos_id, self.pad_id)]
        kept = kept[::-1] if self.side.right_to_left else kept
        return bytes(kept).decode(errors="replace") if self.tokenizer is None else self.tokenizer.decode(kept)

    def ids_to_tokens(self, ids: Iterable[int]) -> list[Any]:
        if self.tokenizer is None:
            return list(ids)
        if hasattr(self.tokenizer, "convert_ids_to_tokens"):
            return self.tokenizer.convert_ids_to_tokens(list(ids))
        return [self._appended.get(token) or self.tokenizer.id_to_piece(token) for token in map(int, ids)]

    def tokens_to_ids(self, tokens: Iterable[Any]) -> list[int]:
        if self.tokenizer is None:
            return list(tokens)
        if hasattr(self.tokenizer, "convert_tokens_to_ids"):
            return self.tokenizer.convert_tokens_to_ids(list(tokens))
        appended = {piece: token for token, piece in self._appended.items()}
        return [appended.get(piece) or self.tokenizer.piece_to_id(piece) for piece in tokens]

    @cached_property
    def _appended(self) -> dict[int, str]:
        """What legacy mode put after a SentencePiece model's own pieces."""
        roles = {role: getattr(self, f"{role}_id") for role in ("pad", "bos", "eos")}
        return {token: f"<{role}>" for role, token in roles.items() if token >= self.tokenizer.get_piece_size()}

    def token_to_id(self, token: Any) -> int:
        return self.tokens_to_ids([token])[0]

    def text_to_tokens(self, text: str) -> list[Any]:
        return self.ids_to_tokens(self.text_to_ids(text))

    def tokens_to_text(self, tokens: Iterable[Any]) -> str:
        return self.ids_to_text(self.tokens_to_ids(tokens))
