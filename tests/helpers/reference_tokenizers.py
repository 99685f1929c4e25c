"""Real tokenizers, their references, and awkward text."""

import functools
import io
import json
import tempfile
from pathlib import Path

from hypothesis import strategies as st

from tests.helpers.builds import sample_texts
from tokenmill.engine.recipe import Recipe
from tokenmill.engine.recipe.job import Folders, Job
from tokenmill.engine.tokenizers.encoder import Encoder
from tokenmill.engine.tokenizers.resolving import resolve_columns
from tokenmill.engine.tokenizers.settings import settings_by_column

HUB = {
    "gpt2": "openai-community/gpt2",
    "roberta": "FacebookAI/roberta-base",
    "modernbert": "answerdotai/ModernBERT-base",
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "bert-cased": "google-bert/bert-base-cased",
    "bert-uncased": "google-bert/bert-base-uncased",
    "xlm-r": "FacebookAI/xlm-roberta-base",
    "t5": "google-t5/t5-small",
}
SENTENCEPIECE = {
    "nemo-bpe": {"model_type": "bpe", "remove_extra_whitespaces": False, "pad_id": 3},
    "nemo-unigram": {"model_type": "unigram", "remove_extra_whitespaces": False, "pad_id": 3},
    "default-unigram": {},
    "folding-bpe": {"model_type": "bpe", "normalization_rule_name": "nmt_nfkc_cf"},
    "spanning-bpe": {"model_type": "bpe", "normalization_rule_name": "identity", "split_by_whitespace": False},
    "llama2-bpe": {
        "model_type": "bpe",
        "byte_fallback": True,
        "split_digits": True,
        "normalization_rule_name": "identity",
        "remove_extra_whitespaces": False,
        "allow_whitespace_only_pieces": True,
        "user_defined_symbols": ["<x>"],
    },
}
STYLES = ("llama3", "qwen", "tekken", "deepseek", "mistral", "llama2", "gemma")

_FRAGMENTS = [
    *" \n\r\t\v\f'.-_<>/[]#019aZ",
    *(" ", " ", " ", "  ", "     ", "\r\n", "\n\n", "'s", "'LL", "the", " of", "Unbelievable", "x" * 101, "2024"),
    *("-------", "...", "=====", "000", "\x00", "\x1c", "\x7f", "\x85", "\xa0", "\xad", "\u2028", "\u3000", "\ufeff"),
    *("\u088f", "\u061d", "\u0378", "\u0600", "\ue000", "\ufffd", "\U0010ffff", "\u200b", "\u200d", "▁", "ﬁ", "½", "™"),
    *("é", "e\u0301", "\u0301", "\u0340", "\u0323", "´", "İ", "ß", "ΟΔΟΣ", "мир", "中文", "。", "，", "Ａ", "ｶﾞ"),
    *("かな", "カ・ナ", "\u3099"),
    *("한글", "\u1112\u1161", "ㅏ", "हिन्दी", "\u093c", "বাংলা", "น้ำ", "\u0e38", "مَرحبا", "😀", "👍🏽", "❤️", "<x>"),
]

_scratch = tempfile.TemporaryDirectory(prefix="tokenmill-tokenizers-")
SCRATCH = Path(_scratch.name)


def awkward_texts(extra=()):
    pieces = st.sampled_from([*_FRAGMENTS, *extra])
    # Characters from a few pages only, since each new page is probed.
    characters = st.characters(max_codepoint=0x10FF) | st.characters(min_codepoint=0x1E00, max_codepoint=0x21FF)
    return st.lists(st.lists(st.one_of(pieces, pieces, pieces, characters), max_size=14).map("".join), max_size=30)


def job_for(tokenizer, out=SCRATCH / "out", **options):
    recipe = Recipe(sources="unused.jsonl", out=out, tokenizer=tokenizer, **options)
    return Job(recipe, Folders.of(recipe))


def resolve(job):
    return resolve_columns(settings_by_column(job))


def encoder_for(name, *, column=0, share=0.001, seed="shard", **options):
    job = job_for(name, **options)
    return Encoder(resolve(job)[column], parse=job.recipe.parses_controls, seed=seed, share=share)


def ids_of(encoder, texts):
    ids = encoder.encode([text.encode() for text in texts]).ids
    assert ids.values.dtype == "uint32"
    return [ids[index].tolist() for index in range(len(ids))]


def encode(name, texts, **options):
    encoder = encoder_for(name, **options)
    ids = ids_of(encoder, texts)
    encoder.finish()
    return ids


@functools.lru_cache(2)
def auto_tokenizer(name):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(name)


def _training_lines():
    lines = [line for text in sample_texts(150) for line in text.splitlines()]
    return lines + ["".join(_FRAGMENTS[start::7]).replace("\x00", "") for start in range(7)] * 3


@functools.cache
def sentencepiece_model(kind):
    import sentencepiece

    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(_training_lines()),
        model_writer=model,
        vocab_size=900,
        hard_vocab_limit=False,
        num_threads=1,
        minloglevel=2,
        **SENTENCEPIECE[kind],
    )
    (path := SCRATCH / f"{kind}.model").write_bytes(model.getvalue())
    return str(path)


@functools.cache
def styled_tokenizer(style):
    """A small tokenizer.json with the normalizer and pre-tokenizer of a current model."""
    from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

    words = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+"
    upper, lower = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
    cased = rf"[^\r\n\p{{L}}\p{{N}}]?{upper}*{lower}+|[^\r\n\p{{L}}\p{{N}}]?{upper}+{lower}*"
    patterns = {
        "llama3": words + r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*",
        "qwen": words + r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*",
        "tekken": cased + r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*",
    }
    patterns = {name: [pattern + r"|\s*[\r\n]+|\s+(?!\S)|\s+"] for name, pattern in patterns.items()}
    patterns["deepseek"] = [
        r"\p{N}{1,3}",
        "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+",
        r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+"""
        "|[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+| ?[\\p{P}\\p{S}]+[\r\n]*|\\s*[\r\n]+|\\s+(?!\\S)|\\s+",
    ]
    specials, alphabet = ["<unk>", "<s>", "</s>"], []
    if style in patterns:
        tokenizer = Tokenizer(models.BPE(ignore_merges=style not in ("qwen", "deepseek")))
        splits = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in patterns[style]]
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*splits, pre_tokenizers.ByteLevel(False, use_regex=False)])
        tokenizer.normalizer = normalizers.NFC() if style == "qwen" else None
        tokenizer.decoder, alphabet = decoders.ByteLevel(), pre_tokenizers.ByteLevel.alphabet()
    else:
        tokenizer = Tokenizer(models.BPE(unk_token="<unk>", byte_fallback=True, fuse_unk=True))
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
        specials += [f"<0x{byte:02X}>" for byte in range(256)]
    trainer = trainers.BpeTrainer(
        vocab_size=1500, special_tokens=specials, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(_training_lines(), trainer)
    if style not in patterns:
        replace = normalizers.Replace(" ", "▁")
        tokenizer.normalizer, tokenizer.pre_tokenizer = {
            "mistral": (None, pre_tokenizers.Metaspace(prepend_scheme="first", split=False)),
            "llama2": (normalizers.Sequence([normalizers.Prepend("▁"), replace]), None),
            "gemma": (replace, pre_tokenizers.Split(" ", "merged_with_previous")),
        }[style]
        tokenizer.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()])
    spec = json.loads(tokenizer.to_str())
    spec["added_tokens"] = spec["added_tokens"][:3]
    if style not in patterns:
        for left, right in (("▁", "▁"), ("▁▁", "▁▁")):
            spec["model"]["vocab"][left + right] = len(spec["model"]["vocab"])
            spec["model"]["merges"].append([left, right])
    (folder := SCRATCH / style).mkdir()
    (folder / "tokenizer.json").write_text(json.dumps(spec))
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": "</s>"}))
    return str(folder / "tokenizer.json")
