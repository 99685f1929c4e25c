"""MTDataPreproc's static methods, with NeMo's signatures.

Every rank does the same: the first to come builds, and the others wait for it. So `global_rank` changes nothing.
Nor does `lines_per_dataset_fragment`, since batches are formed over fixed windows of the whole corpus.
"""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tokenmill.compat.common import PathLike, drop_in_recipe, run, tell, usable_workers
from tokenmill.compat.nemo_tokenizers import FRAMING, TranslationTokenizer, side_from_object, side_of
from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.recipe.job import Folders
from tokenmill.engine.recipe.loading import make_recipe
from tokenmill.engine.recipe.training import RESERVED_PIECES

Files = PathLike | Iterable[PathLike]
Symbols = Mapping[str, str] | Iterable[str] | None

_LINES = {"input_format": "text", "text_unit": "line", "split": "all"}


def listed(value: Any) -> list[Any]:
    return [] if value is None else [value] if isinstance(value, str | os.PathLike) else list(value)


def train_tokenizers(
    out_dir: PathLike,
    src_fname: Files,
    tgt_fname: Files,
    shared_tokenizer: bool,
    encoder_tokenizer_name: str | None,
    encoder_tokenizer_vocab_size: int | None,
    encoder_tokenizer_coverage: float,
    decoder_tokenizer_name: str | None,
    decoder_tokenizer_vocab_size: int | None,
    decoder_tokenizer_coverage: float,
    global_rank: int,
    encoder_training_sample_size: int = -1,
    decoder_training_sample_size: int = -1,
    encoder_special_tokens: Symbols = None,
    decoder_special_tokens: Symbols = None,
    spt_symbols: Iterable[str] | None = None,
    byte_fallback: bool = False,
    split_digits: bool = False,
    split_by_whitespace: bool = True,
) -> tuple[str | None, str | None]:
    """Train the SentencePiece models, and return their paths: None for a side with another library."""
    controls = list(dict.fromkeys(listed(spt_symbols)))

    def trained(stem: str, files: list[Any], size: int | None, coverage: float, sample: int, tokens: Symbols) -> str:
        if not size:
            raise TokenmillError("Training a tokenizer needs its vocab_size. Set that, or give a tokenizer_model.")
        symbols = dict.fromkeys(listed(tokens.values() if isinstance(tokens, Mapping) else tokens))
        return _train(
            Path(out_dir, f"{stem}.{size}.BPE.model"),
            sources=files,
            vocab_size=size,
            coverage=coverage,
            training_sample=sample if sample and sample > 0 else None,
            control_symbol=controls,
            user_symbol=[symbol for symbol in symbols if symbol not in (*RESERVED_PIECES, *controls)],
            byte_fallback=byte_fallback,
            split_digits=split_digits,
            split_by_whitespace=split_by_whitespace,
        )

    encoder = decoder = None
    if encoder_tokenizer_name == "sentencepiece":
        stem = "shared_tokenizer" if shared_tokenizer else "tokenizer.encoder"
        files = listed(src_fname) + (listed(tgt_fname) if shared_tokenizer else [])
        sizes = encoder_tokenizer_vocab_size, encoder_tokenizer_coverage, encoder_training_sample_size
        encoder = trained(stem, files, *sizes, encoder_special_tokens)
    if shared_tokenizer:
        return encoder, encoder
    if decoder_tokenizer_name == "sentencepiece":
        sizes = decoder_tokenizer_vocab_size, decoder_tokenizer_coverage, decoder_training_sample_size
        decoder = trained("tokenizer.decoder", listed(tgt_fname), *sizes, decoder_special_tokens)
    return encoder, decoder


def _train(path: Path, sources: list[PathLike], **options: Any) -> str:
    from tokenmill.engine.encode.training.model import is_foreign
    from tokenmill.train import placed, train_tokenizer

    # One English file may be the target of several languages.
    options |= {"sources": list(dict.fromkeys(sources)), "normalize": True, "wait": True}
    recipe = make_recipe(_LINES | options | {"out": path})
    if is_foreign(Folders.of(placed(recipe)[0]), path):
        # A checkpoint may depend on it.
        tell(f"{path} was not made by tokenmill, so it is used as it is. Remove it to train a new one.")
    else:
        train_tokenizer(recipe, progress=True)
    return str(path)


def get_enc_dec_tokenizers(
    encoder_tokenizer_name: str | None = None,
    encoder_tokenizer_model: PathLike | None = None,
    encoder_bpe_dropout: float | None = 0.0,
    encoder_model_name: str | None = None,
    encoder_r2l: bool = False,
    decoder_tokenizer_name: str | None = None,
    decoder_tokenizer_model: PathLike | None = None,
    decoder_bpe_dropout: float | None = 0.0,
    decoder_model_name: str | None = None,
    decoder_r2l: bool = False,
    encoder_tokenizer_legacy: bool = False,
    decoder_tokenizer_legacy: bool = False,
) -> tuple[TranslationTokenizer, TranslationTokenizer]:
    named = encoder_tokenizer_name, encoder_tokenizer_model, encoder_model_name
    encoder = side_of(*named, encoder_bpe_dropout, encoder_r2l, encoder_tokenizer_legacy)
    named = decoder_tokenizer_name, decoder_tokenizer_model, decoder_model_name
    decoder = side_of(*named, decoder_bpe_dropout, decoder_r2l, decoder_tokenizer_legacy)
    return TranslationTokenizer(encoder), TranslationTokenizer(decoder)


def get_monolingual_tokenizer(
    tokenizer_name: str | None = None, tokenizer_model: PathLike | None = None, bpe_dropout: float | None = 0.0
) -> TranslationTokenizer:
    library = tokenizer_name if tokenizer_name in ("sentencepiece", "byte-level") else "huggingface"
    return TranslationTokenizer(side_of(library, tokenizer_model, tokenizer_name, bpe_dropout, False, False))


def preprocess_parallel_dataset(
    clean: bool,
    src_fname: PathLike,
    tgt_fname: PathLike,
    out_dir: PathLike,
    encoder_tokenizer_name: str | None,
    encoder_tokenizer_model: PathLike | None,
    encoder_tokenizer_r2l: bool,
    encoder_bpe_dropout: float | None,
    encoder_model_name: str | None,
    decoder_tokenizer_name: str | None,
    decoder_tokenizer_model: PathLike | None,
    decoder_bpe_dropout: float | None,
    decoder_model_name: str | None,
    decoder_tokenizer_r2l: bool,
    max_seq_length: int,
    min_seq_length: int,
    tokens_in_batch: int,
    lines_per_dataset_fragment: int,
    num_batches_per_tarfile: int,
    global_rank: int,
    world_size: int,
    n_jobs: int = -2,
    tar_file_prefix: str = "parallel",
    encoder_tokenizer_legacy: bool = False,
    decoder_tokenizer_legacy: bool = False,
) -> tuple[list[str], str]:
    """Write the tars of two line-aligned files, and return their paths and that of the metadata."""
    named = encoder_tokenizer_name, encoder_tokenizer_model, encoder_model_name
    encoder = side_of(*named, encoder_bpe_dropout, encoder_tokenizer_r2l, encoder_tokenizer_legacy)
    named = decoder_tokenizer_name, decoder_tokenizer_model, decoder_model_name
    decoder = side_of(*named, decoder_bpe_dropout, decoder_tokenizer_r2l, decoder_tokenizer_legacy)
    options = encoder.options() | decoder.options("target_") | {"workers": usable_workers(n_jobs)}
    options |= _batching(clean, max_seq_length, min_seq_length, tokens_in_batch, num_batches_per_tarfile, world_size)
    return _write_tars(out_dir, tar_file_prefix, options | {"sources": src_fname, "target": tgt_fname})


def preprocess_monolingual_dataset(
    clean: bool,
    fname: PathLike,
    out_dir: PathLike,
    tokenizer: Any,
    max_seq_length: int,
    min_seq_length: int,
    tokens_in_batch: int,
    lines_per_dataset_fragment: int,
    num_batches_per_tarfile: int,
    pkl_file_prefix: str,
    global_rank: int,
    world_size: int,
) -> tuple[list[str], str]:
    """Write the tars of one file's lines, and return their paths and that of the metadata."""
    options = side_from_object(tokenizer).options() | {"sources": fname}
    options |= _batching(clean, max_seq_length, min_seq_length, tokens_in_batch, num_batches_per_tarfile, world_size)
    return _write_tars(out_dir, pkl_file_prefix, options)


def _batching(clean: bool, longest: int, shortest: int, budget: int, per_tar: int, ranks: int) -> dict[str, Any]:
    limits = {"max_tokens": longest, "min_tokens": shortest or None} if clean else {}
    return limits | {"tokens_in_batch": budget, "batches_per_tar": per_tar, "world_size": ranks}


def _write_tars(folder: PathLike, prefix: str, options: dict[str, Any]) -> tuple[list[str], str]:
    recipe = drop_in_recipe(folder, prefix, format="nemo-tar", keep_blank="all", **_LINES, **FRAMING, **options)
    paths = [str(Path(folder, Path(file["path"]).name)) for file in run(recipe)["files"]]
    return [path for path in paths if path.endswith(".tar")], next(path for path in paths if path.endswith(".json"))
