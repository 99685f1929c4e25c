"""Tokenizers that are a file or two: tokenizer.json, SentencePiece models, and GPT-2 and BERT vocabularies."""

import json
import shutil
from pathlib import Path
from typing import Any

import msgspec

from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.tokenizers.info import ROLES, TokenizerInfo
from tokenmill.engine.tokenizers.seams import BERT_DROPPED, BERT_FINAL_SIGMA

CONFIG = "tokenizer_config.json"
ROLE_FILES = ("special_tokens_map.json", CONFIG)
TEMPLATE = "chat_template.jinja"

_BERT_ROLES = {"pad": "[PAD]", "unk": "[UNK]", "cls": "[CLS]", "sep": "[SEP]", "mask": "[MASK]"}


def save_sentencepiece(path: Path, folder: Path, *, legacy: bool) -> None:
    from tokenmill.engine.tokenizers.references.sentencepiece import MODEL, describe

    model = path.read_bytes()
    try:
        info = describe(model, legacy=legacy) if model else None
    except RuntimeError:
        info = None
    if info is None:
        raise TokenmillError(f"{path} is not a SentencePiece model, or is cut short. Check --tokenizer.")
    (folder / MODEL).write_bytes(model)
    info.write(folder)


def save_json(path: Path, folder: Path) -> None:
    """A tokenizer.json does not say which token is its EOS, but the files saved beside it do."""
    settings: dict[str, Any] = {}
    for beside in (path.with_name(name) for name in ROLE_FILES):
        if beside.is_file():
            settings |= {key: value for key, value in _read_object(beside).items() if value is not None}
    names = {role: settings.get(f"{role}_token") for role in ROLES}
    names = {role: name.get("content") if isinstance(name, dict) else name for role, name in names.items()}
    (folder / "tokenizer.json").write_text(_read_text(path), "utf-8")
    if path.with_name(TEMPLATE).is_file():
        shutil.copyfile(path.with_name(TEMPLATE), folder / TEMPLATE)
    _describe(path, folder, names, settings.get("chat_template"))
    record_wanted_bos(path.with_name(CONFIG), folder)


def save_gpt2_vocabulary(path: Path, merges: Path, folder: Path) -> None:
    vocab = _read_object(path)
    lines = _read_text(merges).split("\n")
    pairs = [line.split() for line in lines[lines[0].startswith("#version") :] if line.strip()]
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
    spec = {"model": {"type": "BPE", "vocab": vocab, "merges": pairs}, "pre_tokenizer": byte_level}
    _save_spec(path, folder, spec | {"decoder": byte_level}, {"eos": "<|endoftext|>"})


def save_bert_vocabulary(path: Path, folder: Path, *, lowercase: bool) -> None:
    lines = _read_text(path).rstrip().split("\n")
    vocab = {line.strip(): token for token, line in enumerate(lines)}
    if missing := [token for token in ("[UNK]", "[CLS]", "[SEP]") if token not in vocab]:
        raise TokenmillError(f"{path} is not a BERT vocabulary: it has no {missing[0]}. Check --tokenizer.")
    replacements = {BERT_DROPPED: ""} | ({BERT_FINAL_SIGMA: "ς"} if lowercase else {})
    steps: list[dict[str, Any]] = [
        {"type": "Replace", "pattern": {"Regex": pattern}, "content": content}
        for pattern, content in replacements.items()
    ]
    steps += [{"type": "BertNormalizer", "clean_text": False, "handle_chinese_chars": True, "lowercase": lowercase}]
    model = {"unk_token": "[UNK]", "continuing_subword_prefix": "##", "max_input_chars_per_word": 200}
    ends = {role: [_BERT_ROLES[role], vocab[_BERT_ROLES[role]]] for role in ("cls", "sep")}
    spec = {
        "model": {"type": "WordPiece", "vocab": vocab, **model},
        "normalizer": {"type": "Sequence", "normalizers": steps},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", **ends},
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True},
    }
    _save_spec(path, folder, spec, _BERT_ROLES)


def record_wanted_bos(published: Path, folder: Path) -> None:
    """Record that the config `published` with a tokenizer asks for BOS. transformers 5 ignores and drops that key."""
    info = TokenizerInfo.read(folder)
    if info.prefix or "bos" not in info.roles or not published.is_file():
        return
    if json.loads(published.read_bytes()).get("add_bos_token") is True:
        msgspec.structs.replace(info, asks_for_bos=True).write(folder)
        # The folder is published with the data, and may be given as --tokenizer.
        settings = json.loads((folder / CONFIG).read_bytes()) | {"add_bos_token": True}
        (folder / CONFIG).write_text(json.dumps(settings, indent=2, sort_keys=True) + "\n")


def _save_spec(origin: Path, folder: Path, spec: dict[str, Any], names: dict[str, str]) -> None:
    vocab = spec["model"]["vocab"]
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
    added = [{"id": vocab[name], "content": name, **flags} for name in names.values() if name in vocab]
    (folder / "tokenizer.json").write_bytes(msgspec.json.encode(spec | {"added_tokens": added}))
    _describe(origin, folder, names)


def _describe(origin: Path, folder: Path, names: dict[str, Any], chat_template: Any = None) -> None:
    """Describe the folder's tokenizer.json, and write the config with which AutoTokenizer opens it."""
    from tokenmill.engine.tokenizers.references import fast

    try:
        spec = fast.read_spec(folder / "tokenizer.json")
    except Exception as error:  # The library raises nothing narrower.
        raise TokenmillError(
            f"{origin} cannot be read as a tokenizer: {str(error)[:200]}. "
            "Check --tokenizer; a GPT-2 vocab.json needs its own --merges."
        ) from None
    vocab = fast.vocabulary(spec)
    if not vocab:
        raise TokenmillError(f"{origin} has an empty vocabulary. Check --tokenizer.")
    prefix, suffix = fast.surroundings(spec)
    names = {role: name for role, name in names.items() if isinstance(name, str) and name in vocab}
    # What the tokenizer itself puts around a text fills the roles that nothing names.
    roles = {"bos": prefix[0]} if prefix and "cls" not in names else {}
    roles |= {role: vocab[name] for role, name in names.items()}
    if suffix and not {"eos", "sep"} & roles.keys():
        roles["eos"] = suffix[-1]
    unknown = spec["model"].get("unk_id", vocab.get(spec["model"].get("unk_token")))
    if unknown is not None:
        roles["unk"] = unknown
    TokenizerInfo(
        kind="json",
        vocab_size=len(vocab),
        highest_id=max(*vocab.values(), *prefix, *suffix, 0),
        prefix=prefix,
        suffix=suffix,
        controls={added["content"]: added["id"] for added in spec["added_tokens"] if added["special"]},
        roles=roles,
    ).write(folder)
    settings = {f"{role}_token": name for role, name in names.items()}
    settings["tokenizer_class"] = "PreTrainedTokenizerFast"
    if chat_template:
        settings["chat_template"] = chat_template
    (folder / CONFIG).write_text(json.dumps(settings, indent=2, sort_keys=True) + "\n")


def _read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise TokenmillError(f"{path} is not UTF-8 text. Save it as UTF-8, or check --tokenizer.") from None


def _read_object(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(_read_text(path))
    except (ValueError, RecursionError):
        content = None
    if not isinstance(content, dict):
        raise TokenmillError(f"{path} does not hold a JSON object. Repair it, or fetch the tokenizer again.")
    return content
