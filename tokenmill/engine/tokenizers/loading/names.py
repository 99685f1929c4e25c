"""What a tokenizer's name stands for, and the key under which its folder is kept."""

import functools
from importlib.metadata import version
from pathlib import Path

from msgspec import structs

from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.core.files import checksum_range, key_of
from tokenmill.engine.tokenizers.cache import TokenizerCache
from tokenmill.engine.tokenizers.info import INFO_FILE, INFO_VERSION, TokenizerInfo
from tokenmill.engine.tokenizers.loading import files
from tokenmill.engine.tokenizers.loading.auto import save_auto_tokenizer
from tokenmill.engine.tokenizers.loading.hub import revision_of
from tokenmill.engine.tokenizers.references.bytes import describe as describe_bytes
from tokenmill.engine.tokenizers.settings import TokenizerSettings

LARGEST_FILE = 256 << 20
# Raise it when the same tokenizer would be saved differently.
_CONVERSION = 2
# A model's folder also holds weights, and perhaps data, which are too large to read on every build.
_WEIGHT_SUFFIXES = {".safetensors", ".bin", ".pt", ".pth", ".ckpt", ".h5", ".msgpack", ".onnx", ".gguf", ".ot"}
_DATA_SUFFIXES = {".jsonl", ".parquet", ".arrow", ".gz", ".zst", ".idx", ".log"}

# BERT's base and large models share their vocabularies.
_MEGATRON_NAMES = {
    "megatron-gpt-345m": "openai-community/gpt2",
    "megatron-bert-345m-uncased": "google-bert/bert-base-uncased",
    "megatron-bert-345m-cased": "google-bert/bert-base-cased",
    "megatron-bert-uncased": "google-bert/bert-base-uncased",
    "megatron-bert-cased": "google-bert/bert-base-cased",
}

library_version = functools.cache(version)


def folder_for(settings: TokenizerSettings) -> Path:
    """The tokenizer's folder, made now unless an earlier build made it from the same content."""
    name, trust, cache = settings.tokenizer, settings.trust_remote_code, TokenizerCache.in_cache(settings.folders.cache)
    if name is None or name == "bytes":
        return cache.folder(_key("bytes", name), describe_bytes(markers=name is not None).write)
    path = Path(name).expanduser()
    if path.is_file():
        return _from_file(path, settings, cache)
    if path.is_dir():
        return _from_folder(path, settings, cache)
    if name.startswith((".", "/", "~")) or path.suffix in (".json", ".model", ".txt"):
        raise TokenmillError(f"There is no tokenizer at {name}. Check the path.")
    if name.startswith("biomegatron"):
        raise TokenmillError(f"{name} is not on the Hub. Give its vocab.txt, with --lowercase or --no-lowercase.")
    repository = _MEGATRON_NAMES.get(name, name)
    revision = revision_of(repository, cache)
    key = _key("hub", trust, repository, revision.commit)
    return cache.folder(key, lambda draft: save_auto_tokenizer(repository, draft, trust=trust, revision=revision))


def _from_folder(path: Path, settings: TokenizerSettings, cache: TokenizerCache) -> Path:
    kind = TokenizerInfo.read(path).kind if (path / INFO_FILE).is_file() else None  # An earlier build published it.
    if kind == "bytes":
        return folder_for(structs.replace(settings, tokenizer="bytes"))
    if kind == "sentencepiece":
        return _from_file(path / "tokenizer.model", settings, cache)
    found = [*path.iterdir(), *path.glob("additional_chat_templates/*")]
    found = [file for file in found if file.suffix not in _WEIGHT_SUFFIXES | _DATA_SUFFIXES and file.is_file()]
    if not any(file.name.endswith(("config.json", "tokenizer.json")) for file in found):
        raise TokenmillError(
            f"The folder {settings.tokenizer} holds no tokenizer_config.json, config.json or tokenizer.json. "
            "If the tokenizer is a single file, give that file as --tokenizer."
        )
    trust = settings.trust_remote_code
    key = _key("folder", trust, _content([file for file in found if file.stat().st_size <= LARGEST_FILE]))
    return cache.folder(key, lambda draft: save_auto_tokenizer(str(path.resolve()), draft, trust=trust))


def _from_file(path: Path, settings: TokenizerSettings, cache: TokenizerCache) -> Path:
    if path.stat().st_size > LARGEST_FILE:
        raise TokenmillError(f"{path} is over {LARGEST_FILE >> 20} MB, too large for a tokenizer. Check the path.")
    content = checksum_range(path)
    if settings.merges:
        merges = Path(settings.merges).expanduser()
        if not merges.is_file():
            raise TokenmillError(f"There is no file at --merges {settings.merges}. Check the path.")
        key = _key("gpt2", content, checksum_range(merges))
        return cache.folder(key, lambda draft: files.save_gpt2_vocabulary(path, merges, draft))
    if (lowercase := settings.lowercase) is not None:
        key = _key("bert", content, lowercase)
        return cache.folder(key, lambda draft: files.save_bert_vocabulary(path, draft, lowercase=lowercase))
    if path.suffix.lower() == ".txt":
        raise TokenmillError(f"{path} does not say whether its text is lower-cased. Add --lowercase or --no-lowercase.")
    if path.suffix.lower() == ".json":
        beside = [path.with_name(name) for name in (*files.ROLE_FILES, files.TEMPLATE)]
        key = _key("json", content, _content([file for file in beside if file.is_file()]))
        return cache.folder(key, lambda draft: files.save_json(path, draft))
    legacy = settings.sentencepiece_legacy
    key = _key("sentencepiece", content, legacy)
    return cache.folder(key, lambda draft: files.save_sentencepiece(path, draft, legacy=legacy))


def _content(paths: list[Path]) -> list[tuple[str, str]]:
    return sorted((path.name, checksum_range(path)) for path in paths)


def _key(*parts: object) -> str:
    return key_of(INFO_VERSION, _CONVERSION, library_version("transformers"), library_version("tokenizers"), *parts)
